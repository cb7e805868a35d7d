"""Serra's forms of Triton's functions give what NumPy and PyTorch do, on every device."""

import json
import struct
import subprocess

import pytest
import torch
from references import CASES, DTYPES

NAMES = {dtype: name for name, dtype in DTYPES.items()}


def save(path, tensors, metadata):
    header, data = {"__metadata__": metadata}, bytearray()
    for name, each in tensors.items():
        start = len(data)
        data += each.flatten().view(torch.uint8).numpy().tobytes()
        header[name] = {
            "dtype": NAMES[each.dtype],
            "shape": each.shape,
            "data_offsets": [start, len(data)],
        }
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def load(path):
    data = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:end])
    errors, tensors = header.pop("__metadata__", {}), {}
    for name, entry in header.items():
        first, last = entry["data_offsets"]
        flat = torch.frombuffer(
            bytearray(data[end + first : end + last]), dtype=DTYPES[entry["dtype"]]
        )
        tensors[name] = flat.view(entry["shape"])
    return tensors, errors


@pytest.fixture(scope="module", params=["cpu", "sim:sm_80", "sim:sm_90a"])
def results(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    inputs = {f"{at}.{i}": x for at, case in enumerate(CASES) for i, x in enumerate(case.inputs)}
    save(folder / "in", inputs, {str(at): case.form for at, case in enumerate(CASES)})
    program = request.config.getoption("--forms")
    subprocess.run([program, request.param, folder / "in", folder / "out"], check=True)
    return load(folder / "out")


@pytest.mark.parametrize(
    "at", range(len(CASES)), ids=[f"{each.form}-{NAMES[each.inputs[0].dtype]}" for each in CASES]
)
def test_a_form_matches_its_reference(results, at):
    (tensors, errors), case = results, CASES[at]
    assert errors.get(str(at)) is None
    assert f"{at}.{len(case.expected)}" not in tensors
    for i, expected in enumerate(case.expected):
        actual = tensors[f"{at}.{i}"]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if not expected.is_floating_point():
            assert actual.tolist() == expected.tolist()
            continue
        rtol = case.units * torch.finfo(expected.dtype).eps
        torch.testing.assert_close(
            actual.double(),
            expected.double(),
            rtol=rtol,
            atol=case.slack,
            equal_nan=True,
            msg=lambda text, i=i: f"result {i}: {text}",
        )
