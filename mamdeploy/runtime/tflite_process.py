"""A TFLite interpreter in a child process, whose crashes, hangs and chatter do not reach ours.

As a program, this is the child. A message is JSON that lists its arrays' types and shapes, then each array's bytes.
"""

from __future__ import annotations

import json
import subprocess
import sys
import weakref
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import numpy as np

from mamdeploy.errors import MamdeployError, ModelError
from mamdeploy.runtime.tflite_interpreter import (
    Arrays,
    Interpreter,
    Port,
    deadline,
    describe_exit,
    runtime_name,
    tflite_errors,
)


class InterpreterProcess:
    """Has `Interpreter`'s attributes. The child ends when this is collected."""

    def __init__(self, path: Path, name: str, threads: int, reference: bool) -> None:
        self._runtime = runtime_name()
        self._connection, theirs = Pipe()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                # `-m` imports from the working folder, which must not be the user's.
                cwd=Path(__file__).parents[2],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self.close = weakref.finalize(self, _stop, self._child, self._connection)
        ports, _ = self._ask(f"{self._runtime} cannot load {name}", [str(path.absolute()), name, threads, reference])
        self.inputs, self.outputs = ([Port(*port) for port in side] for side in ports)

    def run(self, arrays: Arrays) -> Arrays:
        return self._ask(self._runtime, self._runtime, arrays)[1]

    def _ask(self, context: str, request: object, arrays: Arrays = ()) -> tuple[Any, Arrays]:
        try:
            _send(self._connection, request, arrays)
            (error, answer), results = _receive(self._connection)
        except (EOFError, OSError):
            self.close()
            raise ModelError(f"{context}: {describe_exit(self._child.returncode)}") from None
        except BaseException:
            # The answer to an interrupted call must not be taken for the next one's.
            self.close()
            raise
        if error:
            raise ModelError(error)
        return answer, results


def _stop(child: subprocess.Popen[bytes], connection: Connection) -> None:
    child.kill()
    child.wait()
    connection.close()


def _send(connection: Connection, body: object, arrays: Arrays = ()) -> None:
    plain = [array.astype(str if _holds_text(array) else bytes) if array.dtype == object else array for array in arrays]
    connection.send_bytes(json.dumps([body, [(array.dtype.str, array.shape) for array in plain]]).encode())
    for array in plain:
        connection.send_bytes(array.tobytes())


def _holds_text(array: np.typing.NDArray[Any]) -> bool:
    return all(isinstance(item, str) for item in array.flat)


def _receive(connection: Connection) -> tuple[Any, Arrays]:
    body, layouts = json.loads(connection.recv_bytes())
    return body, [np.frombuffer(connection.recv_bytes(), dtype).reshape(shape) for dtype, shape in layouts]


def _serve(connection: Connection) -> None:
    (path, name, threads, reference), _ = _receive(connection)
    try:
        with deadline():
            interpreter = Interpreter(Path(path), name, threads, reference)
    except MamdeployError as error:
        _send(connection, [str(error), None])
        return
    _send(connection, [None, [interpreter.inputs, interpreter.outputs]])
    while True:
        context, arrays = _receive(connection)
        try:
            with deadline(), tflite_errors(context):
                results = [np.asarray(result) for result in interpreter.run(arrays)]
        except ModelError as error:
            _send(connection, [str(error), None])
        else:
            _send(connection, [None, None], results)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
