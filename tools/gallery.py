"""Runs the examples that docs/gallery.md shows, and keeps their pictures in few colours."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    page = (ROOT / "docs" / "gallery.md").read_text()
    for picture, example in re.findall(r"\((pictures/\S+)\)\]\((\S+\.py)\)", page):
        with tempfile.TemporaryDirectory() as folder:
            drawn = Path(folder) / "plot.png"
            subprocess.run([sys.executable, ROOT / "docs" / example, "--plot", drawn], check=True)
            Image.open(drawn).convert("RGB").quantize(96).save(ROOT / "docs" / picture)
