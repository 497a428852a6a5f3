"""Going through one function's statements, for `uses`."""

import ast
import sys

from ccs_core.coverage import verbs
from ccs_core.coverage.invocations import Invocations
from ccs_core.coverage.reach import attribute
from ccs_core.coverage.values import (
    Made,
    Part,
    Value,
    joined,
    part_of,
)


class Frame(Invocations):
    """One call of one function."""

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self._outer.update(node.names)

    visit_Nonlocal = visit_Global

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            self._locals[alias.asname or alias.name.partition(".")[0]] = self._imported(node, alias)

    visit_ImportFrom = visit_Import

    def _imported(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> Value:
        """We import nothing, so a module that is not loaded yet stays unseen."""
        if isinstance(node, ast.Import):
            module = alias.name if alias.asname else alias.name.partition(".")[0]
        else:
            package = self._function.__globals__.get("__package__") or ""
            above = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            module = ".".join([*above, *filter(None, [node.module])])
        if (found := sys.modules.get(module)) is None:
            if not verbs.is_pure(module.partition(".")[0]):
                self._walk.uses.unseen[f"imports {module}"] = None
            return None
        thing = found if isinstance(node, ast.Import) else attribute(found, alias.name)
        return self._walk.hold(thing, alias.asname or alias.name)

    def visit_Return(self, node: ast.Return | ast.Yield) -> None:
        value = self.value(node.value) if node.value else None
        if self._is_outermost:
            self._shown(value)
        if not isinstance(self.result, Part | Made) and value:
            self.result = value

    visit_Yield = visit_Return

    def visit_If(self, node: ast.If) -> None:
        test, absent = node.test, []
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotIn):
            self.value(test.left)
            absent = [part.place for part in [part_of(self.value(test.comparators[0]))] if part]
        else:
            self.value(test)
        outer, self._absent = self._absent, [*self._absent, *absent]
        self._perhaps(node.body)
        self._absent = outer
        self._perhaps(node.orelse)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> None:
        self._perhaps(node.body)

    def _perhaps(self, body: list[ast.stmt]) -> None:
        """After a branch, a name that stood for shared state still may."""
        shared = {name: value for name, value in self._locals.items() if isinstance(value, Part)}
        self.values(body)
        self._locals |= {n: v for n, v in shared.items() if not isinstance(self._locals[n], Part)}

    def visit_withitem(self, node: ast.withitem) -> None:
        value = self.value(node.context_expr)
        if node.optional_vars:
            self._assign(node.optional_vars, value)

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        self._loop(node)
        self.values([*node.body, *node.orelse])

    visit_AsyncFor = visit_For

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self._assign(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> Value:
        value = self.value(node.value) if node.value else None
        self._assign(node.target, value)
        return value

    visit_NamedExpr = visit_AnnAssign

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        value = self.value(node.value)
        updates = isinstance(node.op, ast.BitOr) and not isinstance(node.value, ast.Set)
        if isinstance(node.target, ast.Name) and node.target.id not in self._outer:
            if updates and isinstance(old := self.value(node.target), Part):
                return self._walk.note(old.place, "replace", old.item)
            value = joined([self.value(node.target), value])
        return self._assign(node.target, value, "replace" if updates else "add")

    def visit_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            self._assign(target, None)
