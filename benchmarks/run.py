"""Run lastlayer and its peers on the same work, check that they agree, and print the ratios.

pip install ".[extract,benchmarks]"
python benchmarks/run.py [NAME...] [--photos FOLDER] [--float DIR --int8 DIR]
"""

import argparse
from pathlib import Path

import analysis_speed
import extraction_speed
import fit_speed
import serving_speed

BENCHMARKS = {
    "probe": (analysis_speed.probe, []),
    "gate": (analysis_speed.gate, []),
    "temperature": (analysis_speed.temperature, []),
    "study": (analysis_speed.study, []),
    "wide": (analysis_speed.small_and_wide, []),
    "fit": (fit_speed.main, []),
    "extraction": (extraction_speed.extraction, ["photos"]),
    "serving": (serving_speed.serving, ["photos", "float", "int8"]),
}


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--photos", type=Path, help="a folder of ordinary JPEG photos")
    parser.add_argument("--float", type=Path, help="a float export of the bundled example")
    parser.add_argument("--int8", type=Path, help="an int8 export of it")
    arguments = vars(parser.parse_args(words))
    if unknown := set(arguments["names"]) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {min(unknown)}; there are {', '.join(BENCHMARKS)}")
    for name in arguments["names"] or BENCHMARKS:
        benchmark, needs = BENCHMARKS[name]
        if missing := [f"--{need}" for need in needs if arguments[need] is None]:
            print(f"{name}: not run without {' and '.join(missing)}")
        else:
            benchmark(*(arguments[need] for need in needs))


if __name__ == "__main__":
    main()
