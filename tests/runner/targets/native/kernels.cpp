namespace ops {
void neg(const float *x, float *out, long n) {
    for (long i = 0; i < n; i++) out[i] = -x[i];
}

void neg(const double *x, double *out, long n) {
    for (long i = 0; i < n; i++) out[i] = -x[i];
}
}  // namespace ops

template <class T> void square(const T *x, T *out, long n) {
    for (long i = 0; i < n; i++) out[i] = x[i] * x[i];
}
