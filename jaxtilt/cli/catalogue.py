"""The configs that ship with the package, and the help text that lists them."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the configs inside the package, a checkout beside it.
CONFIGS = next(filter(Path.is_dir, (_PACKAGE / "configs", _PACKAGE.parent / "configs")))

_USAGE = """\
Make image classifiers fragile along low-variance directions, and measure it.

usage: jaxtilt [-m] [--check] [FILE.yaml] [experiment=NAME] [GROUP=NAME] [KEY=VALUE ...]

  jaxtilt                                   tilt_mlp on the built-in MNIST sample
  jaxtilt data=cifar10 tilt.k=[10,40,100] out=runs/a
  jaxtilt -m seed=0,1,2 tilt.k=40,400       a sweep, with means and deviations over seeds
  jaxtilt --redraw runs/a                   a finished run's figures, drawn again
  jaxtilt experiment=train model._target_=mynet.Net   your own Linen module
  jaxtilt mine.yaml seed=1                  settings from your own file
  jaxtilt experiment=steganogram --check    check and print every setting; run nothing

experiments:
{experiments}

groups:
{groups}

A run writes report.html, tables (JSON, CSV, LaTeX) and figures (PNG, PDF) to `out`.
JAXTILT_DATA is the data folder. JAXTILT_CACHE holds models, bases and compiled programs.
JAXTILT_CPU_WORKAROUNDS=0 leaves convolution and pooling on a CPU to plain XLA.
Hydra's own flags also work: see --hydra-help."""


def groups() -> list[str]:
    """The config groups, such as `data`: keys whose value names a file."""
    return sorted(path.name for path in CONFIGS.iterdir() if path.is_dir())


def options(group: str) -> list[str]:
    """The names that `group=` accepts, those in subfolders last."""
    root = CONFIGS / group
    names = (path.relative_to(root).with_suffix("").as_posix() for path in root.rglob("*.yaml"))
    return sorted(names, key=lambda name: ("/" in name, name))


def _summary(experiment: str) -> str:
    """The comment under an experiment file's `@package` line."""
    text = (CONFIGS / "experiment" / f"{experiment}.yaml").read_text(encoding="utf-8")
    return text.splitlines()[1].lstrip("# ")


def usage() -> str:
    """The text of `jaxtilt --help`."""
    names = options("experiment")
    width = max(map(len, names))
    return _USAGE.format(
        experiments="\n".join(f"  {name:<{width}}  {_summary(name)}" for name in names),
        groups="\n".join(
            f"  {group}: {', '.join(name for name in options(group) if '/' not in name)}"
            for group in groups()
            if group != "experiment"
        ),
    )
