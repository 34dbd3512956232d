import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch.testing import assert_close

from sklearn_grf.nn import sparse
from sklearn_grf.nn.sparse import Entries, Pattern

# With an empty first and last row, and an empty column.
MASK = np.random.default_rng(0).random((7, 5)) < 0.6
MASK[[0, -1]] = MASK[:, 2] = False
ENTRIES = Entries.of(csr_array(MASK))


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def filled(values):
    matrices = values.new_zeros(len(values), *MASK.shape)
    matrices[:, MASK] = values
    return matrices


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("n_rows", [0, 1, 3000])
@pytest.mark.parametrize("shape", [(7, 5), (70, 500)], ids=["dense form", "sparse only"])
def test_products_equal_dense_ones(shape, n_rows, gradients):
    values, x, bias = normal(2, MASK.sum()), normal(shape[1], n_rows), normal(shape[0], 1)
    expected = bias.repeat(1, n_rows)
    expected[:7] += filled(values)[1] @ x[:5]
    with torch.set_grad_enabled(gradients):
        matrix = Pattern(ENTRIES._replace(shape=shape)).matrices(values)[1]
        assert_close(matrix(x, bias), expected)


def test_sparse_products_have_two_derivatives(monkeypatch):
    monkeypatch.setattr(sparse, "_SMALL_SIZE", 0)
    monkeypatch.setattr(sparse, "_FEW_ZEROS", 0)
    pattern = Pattern(ENTRIES)

    def product(values, x):
        return pattern.matrices(values)[0](x)

    inputs = normal(1, MASK.sum()).requires_grad_(), normal(5, 3).requires_grad_()
    assert torch.autograd.gradcheck(product, inputs)
    assert torch.autograd.gradgradcheck(product, inputs)


def test_parts_read_their_own_values():
    values, rows, columns = normal(2, MASK.sum()), np.array([4, 0, 1, 3]), np.array([3, 0, 4])
    part, expected = Pattern(ENTRIES.in_rows(rows).in_columns(columns)), filled(values)
    expected = expected[:, rows][..., columns]
    assert_close(part.dense(values), expected)
    assert_close(part.row_sums(values), expected.sum(dim=2))
    assert_close(part.column_sums(values), expected.sum(dim=1))
