from pathlib import Path


def require_sole_owner() -> None:
    """pip lets autonomous-learning-library and all-rl write over each other's files without a word."""
    if any(Path(__file__).parents[1].glob("autonomous_learning_library-*-info")):
        raise ImportError(
            "autonomous-learning-library and all-rl are both installed, and have mixed their files in one folder. "
            "Run pip uninstall autonomous-learning-library all-rl, and then install just one of them"
        )
