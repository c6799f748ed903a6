from torch import Tensor


def require_same_shape(**tensors: Tensor) -> None:
    """Broadcasting (B,) against (B, 1) gives a loss that is wrong and still goes down, so it is refused."""
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"shapes must be equal, but they are {shapes}")
