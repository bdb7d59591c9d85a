"""ND4J's ops that nd4py leaves out, and why."""

_REASONS = {
    "Conditional cond Switch if While Return Scope expose Enter noop": "it is control flow in a"
    " graph, and computes nothing",
    "create_list TensorArrayV3 TensorArrayCreateV3 clone_list TensorArrayIdentityV3 gather_list"
    " TensorArrayGatherV3 pick_list read_list TensorArrayReadV3 scatter_list TensorArrayScatterV3"
    " size_list TensorArraySizeV3 split_list TensorArraySplitV3 stack_list TensorArrayConcatV3"
    " unstack_list write_list TensorArrayWriteV3": "it works on a graph's list of arrays, and not"
    " on an array. `stack`, `unstack`, `split_v` and `gather` make the same moves",
    "split_string compat_string_split": "it takes strings, and nd4py's arrays hold numbers",
    "compat_sparse_to_dense": "it is there for sparse arrays of strings. For numbers use"
    " `scatter_nd_update`",
    "Assert check_numerics print_variable print_affinity": "it only prints, or stops a graph",
    "barnes_edge_forces barnes_gains barnes_symmetrized cell_contains": "it is a private step of"
    " Deeplearning4j's Barnes-Hut t-SNE",
    "get_seed set_seed": "it reaches a graph's generator, and nd4py keeps none. Each random op"
    " takes a `seed`",
    "knn_mindistance": "it is a private step of Deeplearning4j's k-d tree",
    "hashcode": "its result is Java's hash of an array, which no other library has to match",
    "firas_sparse test_output_reshape test_scalar testcustom testop2i2o testreduction": "it only"
    " serves libnd4j's tests of its own machinery",
    "BroadcastGradientArgs": "libnd4j declares it, but fails every call. Each `_bp` op sums over"
    " its broadcast axes itself",
}
OMISSIONS = {name.lower(): why for names, why in _REASONS.items() for name in names.split()}
