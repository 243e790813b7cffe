"""The node that makes an HTTP call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Never, Self, Unpack, overload

from flowkit.authoring.handle import Handle
from flowkit.authoring.node import Node
from flowkit.authoring.run import Run
from flowkit.authoring.streams import Stream
from flowkit.authoring.tasks import Callee
from flowkit.authoring.trace import current_trace, open_trace
from flowkit.authoring.typevars import R
from flowkit.http.downloads import DownloadTask
from flowkit.http.options import OperatorOptions, checked_options
from flowkit.http.request.build import BODIES, FIXED, layered
from flowkit.http.response.places import Place, check_place
from flowkit.http.task import HttpTask
from flowkit.model.checks import checked
from flowkit.model.errors import DefinitionError
from flowkit.model.sites import user_site

_OPTIONS = OperatorOptions.__optional_keys__
_ARGUMENTS = (*BODIES, *FIXED, "idempotency_key", "to")


if TYPE_CHECKING:

    class _Unshaped(OperatorOptions, total=False):
        """Options that leave the type of an operator's value as it is."""

        model: Never
        parse: Never  # type: ignore[misc]
        paginate: Never  # type: ignore[misc]


class HttpOperator(Node[..., R]):
    """A node that makes one HTTP call, or one for each page. An `Api`'s methods make these.

    Its required parameters are its path's placeholders and, for POST, PUT and PATCH, `json`,
    unless `data` or `files` is given. The optional ones are `params`, `headers` and
    `idempotency_key`.

    A placeholder may be a `SecretStr`. Fix one that is named like an option, such as `{id}`, with
    `partial`. `json` may also hold secrets, UUIDs and arrays, but no DataFrame or NaN. A dict
    within a form is spelled as Stripe takes it: `items[0][price]`. A file may also be `(filename,
    content, type)`, or a list of files. An upload is first copied to the temporary folder, so that
    a retry sends the same bytes.

    A value that does not fit, or whose upstream has none, fails the node before anything is sent.
    So does an empty list in a write's `params`, which would otherwise go without its filter. A GET
    or HEAD whose `params` or `headers` have no value, as after a tolerated failure, goes without
    them.
    """

    task: HttpTask

    def __repr__(self) -> str:
        return f"<HttpOperator {self.id}: {self.task.method} {self.task.shown}>"

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """An operator in a class is no method."""
        return self

    @overload
    def override(self, **options: Unpack[_Unshaped]) -> Self: ...
    @overload
    def override(self, **options: Unpack[OperatorOptions]) -> HttpOperator[Any]: ...
    def override(self, **options: Any) -> HttpOperator[Any]:
        """A copy with these options changed, and these arguments fixed."""
        required = self.task.parameters.positional
        given: dict[str, Any] = dict(options)
        arguments = {n: given.pop(n) for n in options if n in required and n not in _OPTIONS}
        given = checked_options(given.get("id") or self.id, OperatorOptions, given)
        arguments |= {name: given.pop(name) for name in _ARGUMENTS if name in given}
        changed = self.partial(**arguments)
        changed._set(given)
        return changed

    def partial(self, /, **arguments: Any) -> Self:
        """A copy with these arguments fixed. `params` and `headers` are merged."""
        changed: Any = super().partial(**layered(arguments, self._fixed))
        json, data, files = map(changed._fixed.get, BODIES)
        if json is not None and (data is not None or files is not None):
            raise DefinitionError(f"{self.id} has json as well as data or files. Give one body.")
        return changed  # type: ignore[no-any-return]

    if TYPE_CHECKING:

        def stream(self, /, *args: Any, **kwargs: Any) -> Stream[R]:
            """Adds this node as a stream's source: of its pages, or of its NDJSON or SSE records.

            For records, `request_timeout` is the longest silence. A retry fails if those that it
            passes over differ. Events that have an `id` go on with `Last-Event-ID`.
            """

    def with_token(self, at: Place, /, **arguments: Any) -> tuple[Handle[R], Handle[Any]]:
        """Adds this paginated node, and gives handles to its rows and its last page's token."""
        open_trace(f"{self.id}.with_token")
        if not self.task.paginate:
            raise DefinitionError(
                f"{self.id} has no pages to take a token from. Give it paginate=."
            )
        pull = self._copy()
        # With none_on there might be no rows to part the token from.
        pull._set({"token_at": checked(self.id, "at", at, check_place), "none_on": frozenset()})
        both = pull(**arguments)
        return both[:-1], both[-1]

    def run(self, /, *args: Any, **kwargs: Any) -> Run[R]:
        """Makes this call alone, with its policies. Its value is the run's output."""
        if trace := current_trace.get():
            trace.unused.pop(self.task.function, None)
        return super().run(*args, **kwargs)

    def _expect_use(self) -> Self:
        """One that is made in a DAG's body and then forgotten would silently never run."""
        if trace := current_trace.get():
            trace.unused[self.task.function] = self.id, user_site()
        return self

    def _call_plainly(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise DefinitionError(
            f"{self.id} is an HTTP node, so calling it works only inside a DAG. "
            f"To make the request now, use {self.id}.run(...).output."
        )

    def _for_each(self, options: Mapping[str, Any]) -> Callee:
        changed = self.override(**options)
        changed._check_repeated(own_files="to" not in changed._fixed)
        return super()._for_each(options)

    def _map(self, sources: dict[str | None, Any]) -> Handle[list[R]]:
        self._check_repeated(own_files=sources.keys() <= {None, "to"})
        return super()._map(sources)

    def _check_repeated(self, *, own_files: bool) -> None:
        key = self._fixed.get("idempotency_key")
        if key is not None and not isinstance(key, bool):
            raise DefinitionError(
                f"{self.id} would send every item with one idempotency_key, and the server would "
                "drop all but the first. Say idempotency_key=True, which gives each its own."
            )
        if isinstance(self.task, DownloadTask) and not own_files:
            raise DefinitionError(
                f"{self.id} would write several items to one file. Give each its own: "
                'expand_kwargs([{..., "to": path}, ...]).'
            )


download: HttpOperator[Path] = HttpOperator(DownloadTask("download", "GET", None))
"""The node that streams a full `url` to the file `to`, with no credentials, and gives its path."""
