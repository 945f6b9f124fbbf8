"""What nerfstudio's commands were told, but do not pass on to a method."""

import sys
from pathlib import Path


def given(option: str) -> str | None:
    """The value of an option such as --load-config, however it was spelled."""
    for word, following in zip(sys.argv[1:], [*sys.argv[2:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name.replace("_", "-") == option:
            return value if equals else following
    return None


def refuse_a_wrong_config() -> None:
    """The host reads --load-config before it calls any method, and ends in a traceback on anything but a config."""
    if not Path(sys.argv[0]).name.startswith("ns-") or not (name := given("--load-config")):
        return
    if Path(name).is_file():
        with Path(name).open("rb") as file:
            if b"!!python/object" in file.read(1 << 16):
                return
    elif Path(name).exists() and not Path(name).is_dir():  # A pipe can be read only once.
        return
    fault = "is not a run's config" if Path(name).exists() else "does not exist"
    raise SystemExit(
        f"Error: --load-config {name} {fault}. Give the config.yml that ns-train wrote in "
        "outputs/NAME/METHOD/DATE. A PLY file opens in a splat viewer instead."
    )
