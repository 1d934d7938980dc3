import threading
from collections.abc import Mapping
from typing import Any

from onnxrun import _core
from onnxrun._session import Flag, Session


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
                to its `past_key_values.*`, as in Hugging Face's exports.
        """
        self._session = session._session
        self._stream = _core.Stream(self._session, dict(carried or {}))
        self._turn = threading.Lock()

    def run(
        self, feeds: Mapping[str, Any], *, timeout: float | None = None, cancel: Flag | None = None
    ) -> dict[str, Any]:
        """Run the model once, and return the outputs that are not carried.

        A feed for a carried input takes the place of its state. With neither, a cache starts empty
        and any other state as zeros. A run that fails changes nothing, except in a cache beyond the
        past that its `seqlens_k` declared. For `timeout` and `cancel`, see `Session.run`.
        """
        with self._turn:
            return self._stream.run(self._session, feeds, timeout, cancel)

    def state(self) -> dict[str, Any]:
        """A copy of the state, by the names of the inputs. Feeding it goes back to this point."""
        with self._turn:
            return self._stream.state()

    def reset(self) -> None:
        """Forget the state."""
        with self._turn:
            self._stream.reset()
