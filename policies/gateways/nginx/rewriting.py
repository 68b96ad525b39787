"""`set`, `if`, `return` and `rewrite`, which all run before any limit is applied."""

import re
from dataclasses import dataclass, field

from gateaudit.core.nginx_config import Directive, walk
from gateaudit.policies.gateways.building import fits
from gateaudit.policies.gateways.conditions import ALWAYS, NEVER, Condition, both, either, negated
from gateaudit.policies.gateways.nginx.locations import Block
from gateaudit.policies.gateways.nginx.texts import has_regex, is_one_of
from gateaudit.policies.gateways.nginx.variables import Variables
from gateaudit.policies.gateways.values import PATH, InexpressibleError

_STEPS = ("set", "return", "rewrite", "break")
_EARLY_CODE = re.compile(r"(?:server_)?rewrite_by_lua\w*")


@dataclass(frozen=True)
class Exit:
    """The script ends here for some requests."""

    when: Condition
    directive: Directive
    variables: Variables
    target: str | None = None
    """The URI that nginx goes on with: none if it answers, and empty if it stays where it is."""


@dataclass
class Script:
    variables: Variables
    exits: list[Exit] = field(default_factory=list)

    @staticmethod
    def of(block: Block, variables: Variables) -> "Script":
        script = Script(variables)
        for each in block.directives:
            if each.name == "if" and any(own.name in _STEPS for own in each.block):
                script._branch(each, block)
            else:
                script._step(each, ALWAYS, block)
        script._run_code(block)
        return script

    def _branch(self, branch: Directive, block: Block) -> None:
        imported = self.variables.definitions.imported
        try:
            when = self._condition(branch)
        except InexpressibleError as reason:
            imported.note(branch, f"an `if` with {reason} is taken never to hold")
            for name in (_assigned(each) for each in branch.block if each.name == "set"):
                unknown = self.variables.unknown(name, branch, f"an `if` with {reason}")
                self.variables = self.variables.after(name, unknown)
            return
        if any(each.name == "return" for each in branch.block):
            text = "this `if` answers before any limit; the policy spares what the log shows of it"
            imported.note(branch, text)
        for each in branch.block:
            self._step(each, when, block)

    def _step(self, step: Directive, when: Condition, block: Block) -> None:
        if step.name == "set" and step.args[1:]:
            try:
                value = self.variables.text(step.args[1])
                self.variables = self.variables.after(_assigned(step), value, when)
            except InexpressibleError as reason:
                unknown = self.variables.unknown(_assigned(step), step, f"`set` to {reason}")
                self.variables = self.variables.after(_assigned(step), unknown)
        elif step.name in ("return", "break"):
            self.exits.append(
                Exit(when, step, self.variables, "" if step.name == "break" else None)
            )
        elif step.name == "rewrite" and step.args[1:]:
            regex, target, *flags = step.args
            try:
                when = both(when, fits(PATH, regex))
            except InexpressibleError as reason:
                text = f"a `rewrite` with {reason} is taken never to apply"
                self.variables.definitions.imported.note(step, text)
                return
            redirects = {"redirect", "permanent"} & set(flags) or re.match(
                r"https?:|\$scheme", target
            )
            stays = "break" in flags and block.pattern[1]
            own = None if redirects else "" if stays else target
            self.exits.append(Exit(when, step, self.variables, own))

    def _condition(self, branch: Directive) -> Condition:
        words = list(branch.args)
        if not words or not words[0].startswith("(") or not words[-1].endswith(")"):
            raise InexpressibleError("an odd condition")
        words[0] = words[0][1:]
        words[-1] = words[-1][:-1]
        words = words[not words[0] : len(words) - (not words[-1])]
        if len(words) == 2 and re.fullmatch(r"!?-[fdex]", words[0]):
            self.variables.definitions.imported.note(branch, "this `if` is taken to find no file")
            return ALWAYS if words[0].startswith("!") else NEVER
        name, operator, value = words if len(words) == 3 else ("".join(words), "", "")
        is_plain = operator in ("=", "!=")
        if not re.fullmatch(r"!?(?:=|~\*?)|", operator) or (is_plain and "$" in value):
            raise InexpressibleError("a comparison of two variables")
        found = []
        for parts, where in self.variables.text(name).items():
            if "~" in operator:
                holds = has_regex(parts, value, any_case="*" in operator)
            else:
                holds = (
                    is_one_of(parts, [value]) if is_plain else negated(is_one_of(parts, ["", "0"]))
                )
            found.append(both(where, negated(holds) if operator.startswith("!") else holds))
        return either(*found)

    def _run_code(self, block: Block) -> None:
        """Lua that runs this early may change a variable. One in a file may change any."""
        owner: Block | None = block
        while owner and not (
            code := [e for e in owner.directives if _EARLY_CODE.fullmatch(e.name)]
        ):
            owner = owner.parent
        for each in code if owner else ():
            names = re.findall(r"ngx\.var\.(\w+)\s*=(?!=)", "".join(each.args))
            if each.name.endswith("_file"):
                names = [_assigned(e) for e in walk(block.directives) if e.name == "set"]
                names += self.variables.assigned
            for name in names:
                unknown = self.variables.unknown(name.lower(), each, f"`{each.name}`")
                self.variables = self.variables.after(name.lower(), unknown)


def _assigned(step: Directive) -> str:
    return "".join(step.args[:1]).removeprefix("$").lower()
