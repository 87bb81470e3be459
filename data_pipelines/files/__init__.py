from pathlib import Path
import numpy as np, pyvips
def find_images(folder): return sorted(p for p in folder.rglob("*") if p.is_file())
def read_pixels(path):
    a = pyvips.Image.new_from_file(str(path)).numpy()
    return a.reshape(*a.shape[:2], -1)[..., :3]
