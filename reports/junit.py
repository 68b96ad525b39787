"""JUnit XML for GitLab: a case for each rule, under a name that stays the same from run to run."""

from xml.etree import ElementTree

from gateaudit.audit.run import Audit
from gateaudit.reports.audit import coverage, details, headline
from gateaudit.reports.escaping import printable
from gateaudit.reports.store import extent_line


def to_junit(audit: Audit) -> str:
    root = ElementTree.Element("testsuites", name="gateaudit", time="0")
    suite = ElementTree.SubElement(root, "testsuite", name="gateaudit", time="0")

    def add(name: str, kind: str, lines: list[str]) -> None:
        case = ElementTree.SubElement(
            suite, "testcase", classname="gateaudit", name=printable(name), time="0"
        )
        # GitLab shows an element's text and ignores its attributes. Other tools do the opposite.
        attributes = {} if kind == "system-out" else {"message": printable(lines[0])}
        ElementTree.SubElement(case, kind, attributes).text = "\n".join(map(printable, lines))

    problems = audit.verdict.input_problems
    add("input", "error" if problems else "system-out", problems or [extent_line(audit.snapshot)])
    for rule_id, result in audit.rules.items():
        findings = [each for each in audit.findings if each.rule == rule_id and each.state == "new"]
        lines = [
            line
            for each in findings
            for line in (headline(each), *(f"  {d}" for d in details(each)))
        ]
        checked = f"checked {coverage(result)} requests"
        places = [result.unchecked_places] if result.gaps else []
        if findings:
            kind = "failure" if audit.verdict.fails(result) else "system-out"
            add(rule_id, kind, [findings[0].title, *lines, f"Fix: {findings[0].remedy}", checked])
        elif not result.covered:
            kind = "error" if audit.verdict.withholds_proof(result) else "skipped"
            add(rule_id, kind, [f"not checked: log {result.to_log}", checked, *places])
        else:
            add(rule_id, "system-out", [checked if result.applicable else result.label])
    for rule_id in dict.fromkeys(audit.skipped):
        add(rule_id, "skipped", ["skipped by --skip"])
    counts = {
        "tests": "testcase",
        "failures": "*/failure",
        "errors": "*/error",
        "skipped": "*/skipped",
    }
    for element in (root, suite):
        element.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
