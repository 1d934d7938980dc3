import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from onnxrun import _core
from onnxrun._error import Error
from onnxrun._session import Flag, Session

Result = TypeVar("Result")


class _Turn:
    """A lock that refuses its own holder, who may come again from a signal handler."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_taken = False

    def take(self, function: Callable[..., Result], *arguments: Any) -> Result:
        with self._lock:
            if self._is_taken:
                raise Error("a Stream cannot be used from within a call on it")
            try:
                self._is_taken = True
                return function(*arguments)
            finally:
                self._is_taken = False


class Stream:
    """Runs a model over and over, and carries some of its outputs into its inputs.

    That suits the cache of a decoder, which grows in place, and the state of a recurrent network.
    A Session may have any number of Streams. Calls on one Stream take turns.
    """

    def __init__(self, session: Session, carried: Mapping[str, str] | None = None) -> None:
        """Start with no state.

        Args:
            session: The model.
            carried: Maps outputs to the inputs that they become. By default, each `present.*` goes
                to its `past_key_values.*` or `past.*`, as in Hugging Face's exports.
        """
        self._session = session._session
        self._stream = _core.Stream(self._session, dict(carried or {}))
        self._turn = _Turn()

    def run(
        self, feeds: Mapping[str, Any], *, timeout: float | None = None, cancel: Flag | None = None
    ) -> dict[str, Any]:
        """Run the model once, and return the outputs that are not carried.

        A feed for a carried input takes the place of its state. With neither, a cache starts empty
        and any other state as zeros. A run that fails changes nothing, except in a cache beyond the
        past that its `seqlens_k` declared. For `timeout` and `cancel`, see `Session.run`.
        """
        return self._turn.take(self._stream.run, self._session, feeds, timeout, cancel)

    def state(self) -> dict[str, Any]:
        """A copy of the state, by the names of the inputs. Feeding it goes back to this point."""
        return self._turn.take(self._stream.state)

    def reset(self) -> None:
        """Forget the state."""
        self._turn.take(self._stream.reset)
