"""The calls of the CUDA driver that nd4py and Numba make, as an H100 would answer them.

A launch runs at once, but as on a GPU its fault shows only in later calls, and never goes away.
"""

import ctypes
import mmap
import re
import sys
import threading
import time
from ctypes import c_float, c_int, c_uint32, c_uint64

from tests.core.backends.cuda.mock_gpu.building import load_kernel

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, NOT_FOUND = 1, 2, 201, 500
_FAULTS = {
    1: (700, "an access out of bounds"),
    2: (716, "a misaligned access"),
    3: (719, "a race in shared memory"),
    4: (719, "a deadlock"),
    5: (719, "a trap"),
}
_ERROR_NAMES = {
    700: b"CUDA_ERROR_ILLEGAL_ADDRESS",
    716: b"CUDA_ERROR_MISALIGNED_ADDRESS",
    719: b"CUDA_ERROR_LAUNCH_FAILED",
}
_MEMORY = 32 << 30
_ATTRIBUTES = {1: 1024, 10: 32, 16: 132, 38: 50 << 20, 39: 2048, 75: 9, 76: 0}
_ATTRIBUTES |= {13: 1_980_000, 36: 2_619_000, 37: 5120}
_CAPTURE_IMPLICIT = 906
_CONTEXT = 0xC0
_REGION_SHIFT, _FIRST_REGION, _MOST_REGIONS = 36, 1 << 12, 1 << 18
_POISONED_BYTES = 64 << 20


class DriverError(Exception):
    pass


def _put(address, kind, value):
    kind.from_address(address).value = value


def _low(word):
    """A 32-bit argument, which comes with anything in its register's upper half."""
    return word & 0xFFFFFFFF


class Driver:
    def __init__(self):
        self._regions = (c_uint64 * 2 * _MOST_REGIONS)()
        self._mappings, self._allocated = {}, _FIRST_REGION
        self._handles, self._moments = [None], {}
        self._thread = threading.local()
        self._fault, self._captured = 0, None
        self.copies = {"to device": 0, "to host": 0}
        """Bytes."""

    def _contexts(self):
        return vars(self._thread).setdefault("stack", [0])

    def _require_health(self):
        if self._fault or not self._contexts()[-1]:
            raise DriverError(self._fault or INVALID_CONTEXT)

    def _host_address(self, address, size):
        self._require_health()
        if self._captured is not None:
            raise DriverError(_CAPTURE_IMPLICIT)
        number, offset = divmod(address, 1 << _REGION_SHIFT)
        if number not in self._mappings or offset + size > self._regions[number][1]:
            raise DriverError(INVALID_VALUE)
        return self._regions[number][0] + offset

    def _hand_out(self, address, thing):
        self._handles.append(thing)
        _put(address, c_uint64, len(self._handles) - 1)

    def cuDriverGetVersion(self, version):
        _put(version, c_int, 12090)

    def cuDeviceGetCount(self, count):
        _put(count, c_int, 1)

    def cuDeviceGet(self, device):
        _put(device, c_int, 0)

    def cuDeviceGetName(self, name):
        ctypes.memmove(name, b"Mock H100\0", 10)

    def cuDeviceGetUuid(self, uuid):
        ctypes.memset(uuid, 1, 16)

    def cuGetErrorName(self, error, text):
        _put(text, ctypes.c_char_p, _ERROR_NAMES.get(_low(error), b"CUDA_ERROR_UNKNOWN"))

    def cuKernelGetAttribute(self, value):
        _put(value, c_int, 0)

    def cuDeviceGetAttribute(self, value, attribute):
        _put(value, c_int, _ATTRIBUTES.get(_low(attribute), 0))

    def cuDeviceTotalMem(self, size):
        _put(size, c_uint64, _MEMORY)

    def cuDevicePrimaryCtxRetain(self, context):
        _put(context, c_uint64, _CONTEXT)

    def cuCtxSetCurrent(self, context):
        self._contexts()[-1] = context

    def cuCtxGetCurrent(self, context):
        _put(context, c_uint64, self._contexts()[-1])

    def cuCtxPushCurrent(self, context):
        self._contexts().append(context)

    def cuCtxPopCurrent(self, context):
        _put(context, c_uint64, self._contexts().pop())

    def cuCtxSynchronize(self):
        self._require_health()

    def cuMemGetInfo(self, free, total):
        _put(free, c_uint64, _MEMORY - sum(map(len, self._mappings.values())))
        _put(total, c_uint64, _MEMORY)

    def cuMemAlloc(self, address, size):
        self._require_health()
        if not 0 < size <= _MEMORY - sum(map(len, self._mappings.values())):
            raise DriverError(OUT_OF_MEMORY if size else INVALID_VALUE)
        number, self._allocated = self._allocated, self._allocated + 1
        self._mappings[number] = mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        ctypes.memset(start, 0xFF, min(size, _POISONED_BYTES))
        self._regions[number][:] = start, size
        _put(address, c_uint64, number << _REGION_SHIFT)

    def cuMemFree(self, address):
        self._host_address(address, 0)
        self._regions[address >> _REGION_SHIFT][1] = 0
        del self._mappings[address >> _REGION_SHIFT]

    def cuMemcpyHtoD(self, into, source, size):
        self.copies["to device"] += size
        ctypes.memmove(self._host_address(into, size), source, size)

    def cuMemcpyDtoH(self, into, source, size):
        self.copies["to host"] += size
        ctypes.memmove(into, self._host_address(source, size), size)

    def cuMemcpyDtoD(self, into, source, size):
        ctypes.memmove(self._host_address(into, size), self._host_address(source, size), size)

    def cuMemsetD8(self, into, value, size):
        ctypes.memset(self._host_address(into, size), value & 0xFF, size)

    def cuModuleLoadData(self, module, image):
        self._hand_out(module, ctypes.string_at(image).decode())

    def cuModuleGetFunction(self, function, module, name):
        ptx = self._handles[module]
        if f".entry {ctypes.string_at(name).decode()}(" not in ptx:
            raise DriverError(NOT_FOUND)
        limit = re.search(r"\.maxntid (\d+)", ptx)
        count = ptx.partition(".entry")[2].partition(")")[0].count(".param")
        self._hand_out(function, (load_kernel(ptx), int(limit[1]) if limit else 1024, count))

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, parameters):
        shape = [gx, gy, gz, bx, by, bz]
        if self._captured is None:
            return self._launch(function, shape, parameters)
        if not stream:
            raise DriverError(_CAPTURE_IMPLICIT)
        places = (c_uint64 * self._handles[function][2]).from_address(parameters)
        words = [c_uint64(c_uint64.from_address(place).value) for place in places]
        return self._captured.append((function, shape, words))

    def cuStreamBeginCapture(self):
        self._captured = []

    def cuStreamEndCapture(self, stream, graph):
        launches, self._captured = self._captured, None
        self._hand_out(graph, launches)

    def cuGraphInstantiateWithFlags(self, ready, graph):
        self._hand_out(ready, self._handles[graph])

    def cuGraphLaunch(self, ready):
        for function, shape, words in self._handles[ready]:
            places = (c_uint64 * len(words))(*map(ctypes.addressof, words))
            self._launch(function, shape, ctypes.addressof(places))

    def cuLaunchKernelEx(self, config, function, parameters):
        self._launch(function, (c_uint32 * 6).from_address(config), parameters)

    def _launch(self, function, shape, parameters):
        self._require_health()
        (run, most_threads, _), shape = self._handles[function], (c_uint32 * 6)(*map(_low, shape))
        if 0 in shape or shape[3] * shape[4] * shape[5] > most_threads or max(shape[1:3]) > 65535:
            raise DriverError(INVALID_VALUE)
        if status := run(shape, c_uint64(parameters), self._regions, c_uint64(_MOST_REGIONS)):
            self._fault, what = _FAULTS[status]
            print(f"the mock GPU met {what}", file=sys.stderr)

    def cuEventCreate(self, handle):
        self._require_health()
        self._hand_out(handle, None)

    def cuEventRecord(self, event):
        self._require_health()
        self._moments[event] = time.perf_counter()

    def cuEventElapsedTime(self, milliseconds, start, end):
        _put(milliseconds, c_float, 1e3 * (self._moments[end] - self._moments[start]))

    def _succeed(self):
        pass

    cuInit = cuEventDestroy = cuStreamDestroy = cuLibraryUnload = _succeed
    cuDevicePrimaryCtxRelease = cuGraphDestroy = cuGraphExecDestroy = _succeed
    cuEventSynchronize = cuStreamSynchronize = cuCtxSynchronize
    cuGetErrorString = cuGetErrorName
    cuMemcpyHtoDAsync, cuMemcpyDtoHAsync = cuMemcpyHtoD, cuMemcpyDtoH
    cuCtxGetDevice, cuStreamCreate = cuDeviceGet, cuEventCreate
    cuLibraryLoadData, cuLibraryGetKernel = cuModuleLoadData, cuModuleGetFunction
