"""The `data-types`, `declarable-ops` and `nlp` suites restate all of ND4J's tests."""

import pytest

from nd4py.suites.load.loading import load_suites

RESTATED = {
    "data-types": "testDataTypesSimple",
    "declarable-ops": """
        test_argmax_maxint_vector_1 test_matmul_ccc test_matmul_fcf test_matmul_cff test_matmul_ccf
        test_matmul_fff test_conv1d_bp_1 test_squeeze_1 test_threshold_encode_1
        test_threshold_encode_2 test_threshold_encode_boundary_1 test_threshold_encode_boundary_2
        test_threshold_decode_1 test_bitmap_encode_1 test_bitmap_encode_decode
        test_threshold_encode_decode test_threshold_encode_decode_2""",
    "nlp": """
        basic_sg_hs_test_1 basic_sg_hs_test_2 basic_sg_hs_test_3 basic_sg_hs_ns_test_1
        basic_sg_ns_test_1 basic_cb_hs_test_1 basic_cb_ns_test_1 test_sg_hs_batch_1
        test_sg_ns_batch_1 test_cbow_hs_batch_1""",
}


@pytest.mark.parametrize("suite", RESTATED)
def test_each_restated_test_has_a_case_of_its_name(suite):
    assert set(RESTATED[suite].split()) <= {case.name for case in load_suites([suite])}
