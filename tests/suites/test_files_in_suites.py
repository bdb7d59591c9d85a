"""Each kind of array file, as an input and as an expectation of a real run."""

import json
import shutil

import numpy as np

from tests.cli.run.cli import run, write
from tests.support import ROOT

WEIGHTS = np.float32([[1, 3, 5], [2, 4, 6]])
SUITE = """
defaults:
  op: multiply
  matrix:
    stored:
      - {file: wéights 1.npy}
      - {file: w.npz, name: weights}
      - {file: w.safetensors}
      - {file: graph.fb, name: weights}
cases:
  - {name: input, inputs: [$stored, {values: 2}], expect: [[[2, 6, 10], [4, 8, 12]]]}
  - {name: expected, inputs: [[[1, 3, 5], [2, 4, 6]], {values: 1}], expect: [$stored]}
  - {name: wrong, inputs: [[[1, 3, 5], [2, 0, 6]], {values: 1}], expect: [$stored]}
"""


def test_every_kind_of_file(tmp_path):
    write(tmp_path, {"a folder/s.yaml": SUITE})
    folder = tmp_path / "a folder"
    np.save(folder / "wéights 1.npy", WEIGHTS.astype(">f4", order="F"))
    np.savez_compressed(folder / "w.npz", other=np.zeros(1), weights=WEIGHTS)
    header = json.dumps({"w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}).encode()
    tensors = len(header).to_bytes(8, "little") + header + WEIGHTS.tobytes()
    (folder / "w.safetensors").write_bytes(tensors)
    shutil.copy(ROOT / "tests/frozen/graph.fb", folder)
    cases = run(tmp_path, "a folder", "--target", "reference").report["cases"]
    assert [case["status"] for case in cases] == ["passed"] * 8 + ["failed"] * 4
    assert [case["failure"]["index"] for case in cases[8:]] == [[1, 1]] * 4
