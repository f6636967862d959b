"""The new names, files and messages that a change's tests depend on, which no solution could guess."""

import posixpath
import re
from collections.abc import Iterator

from coder_eval.mining.prompts.fix_text import IDENTIFIER, STRING, FixText, names_in, without_comments

_DECLARATION = re.compile(
    r"\b(?:def|fn|function\*?|class|struct|enum|trait|interface|type|record)\s+(?P<keyword>\w+)"
    r"|^func\s+(?:\((?:\w+ )?\*?(?P<receiver>\w+)[^)]*\)\s*)?(?P<go>\w+)"
    r"|^(?:(?:export|pub)\s+)?(?:const|let|var|static)\s+(?P<constant>\w+)"
    r"|^\s*(?:public|protected)\s[\w\s<>\[\],.?]*?(?P<java>\w+)(?=\s*[(=;])"
    r"|^\s+(?:(?:static|async|get|set)\s+)*(?!(?:if|for|while|switch|catch)\b)(?P<method>\w+)(?=\([^()]*\)[^;()=]*\{$)"
    r"|^(?P<global>[A-Za-z]\w*)(?=(?::[^=]+)? = )"
)
_HOLDER = re.compile(r"(?:\w+ )*(?:class|impl(?:<.*?>)?(?: .* for)?|interface|trait|enum|record|mod) (\w+)")
_NAME_GROUPS = ("keyword", "go", "constant", "java", "method", "global")
_SIGNATURE = re.compile(r"\s*(?:<[^(]*>|\[[^(]*])?\(((?:[^()]|\([^()]*\))*)\)\s*(?:->|:(?=.*\{))?([^{\n]*)")
_TEST_MODULE = re.compile(r"#\[cfg\(test\)]\s*mod (tests?);")
_PLACEHOLDER = re.compile(r"\$?\{[^{}]*}|%[-+#.\d]*[a-zA-Z]|\\[nt]")
_LANGUAGE_WORDS = frozenset(
    "and as assert async await break case catch class const continue def default defer del do elif else enum except"  # noqa: SIM905
    " export extends false False finally fn for from func function go if impl import in instanceof is lambda let loop"
    " match mod mut new nil None not null of or pass pub raise range return self Self static struct super switch this"
    " throw true True try type typeof undefined use var void while with yield".split()
)
_FEWEST_MESSAGE_CHARS = 8
_LONGEST_USE = 160


def requirements(fix: FixText) -> list[str]:
    """One sentence for each thing, none of which quotes the fix."""
    tests = [line.strip() for line in without_comments("\n".join(fix.added_tests)).splitlines()]
    sentences = [*_files(fix), *_test_modules(fix), *_names(fix, tests), *_messages(fix)]
    for path in fix.change.given_files:
        sentences.append(f"The dependencies in `{path}`, which are already updated and installed.")
    return list(dict.fromkeys(sentences))


def _files(fix: FixText) -> Iterator[str]:
    """A Go file's name means nothing to its tests, but its folder does."""
    mentioned = set(re.findall(r"[\w-]+", "\n".join(fix.added_tests)))
    for file in fix.change.fix:
        if not file.is_added or file.path not in fix.change.code:
            continue
        folder, name = posixpath.split(file.path)
        stem = name.partition(".")[0]
        if name.endswith(".go"):
            if folder and not any(posixpath.dirname(path) == folder for path in fix.change.before.paths):
                yield f"A new package in `{folder}`."
            continue
        if stem in ("__init__", "index", "mod"):
            stem = posixpath.basename(folder)
        if stem in mentioned or file.path in fix.change.inline_tests:
            yield f"A new file, `{file.path}`."


def _test_modules(fix: FixText) -> Iterator[str]:
    """Rust compiles a file of tests in `src` only if the code declares it."""
    for path, code in fix.new_code.items():
        for name in _TEST_MODULE.findall(code):
            if name not in _TEST_MODULE.findall(fix.old_code[path]):
                yield f"A module of tests named `{name}`, declared in `{path}`. Its own file will be replaced."


def _names(fix: FixText, tests: list[str]) -> Iterator[str]:
    used = names_in("\n".join(tests)) - (_LANGUAGE_WORDS - {"new"})
    declared = set()
    for path, code in fix.new_code.items():
        known = {(name, receiver) for name, receiver, _ in _declarations(fix.old_code[path])}
        old_signatures = set(_declarations(fix.old_code[path]))
        for name, receiver, signature in _declarations(code):
            is_changed = (name, receiver, signature) not in old_signatures
            is_of_private_type = receiver and not receiver[0].isupper() and receiver not in used
            if name not in used or not is_changed or is_of_private_type:
                continue
            declared.add(name)
            place = f"`{name}` of `{receiver}`" if receiver else f"`{name}`"
            sentence = f"{place}, in `{path}`"
            if (name, receiver) in known:
                sentence += ", whose signature changes"
            yield _fullest(fix, f"{sentence}.", signature, _use(name, tests))

    # Fields, options, variants and parameters are declared in too many ways to parse, but their names are new.
    for path, lines in fix.added_code.items():
        # A method that the fix calls and does not declare is a library's.
        code = re.sub(r"(\.|::)\w+\(", "(", "\n".join(lines))
        for name in sorted((names_in(code) & used) - declared - _LANGUAGE_WORDS):
            if _is_reached_from_outside(name, tests) and _may_declare(code, name) and fix.is_new(name):
                declared.add(name)
                yield _fullest(fix, f"`{name}`, which is new in `{path}`.", _use(name, tests))


def _may_declare(code: str, name: str) -> bool:
    """A name with a capital that starts no field, variant or constant is a library's type, which the fix only uses."""
    starts = rf"(^\s*|[{{,]\s*){name}\b(?!\.|::)|\b{name}\s*(=(?!=)|:(?![:\n]))"
    return not name[0].isupper() or re.search(starts, code, re.MULTILINE) is not None


def _is_reached_from_outside(name: str, tests: list[str]) -> bool:
    """Whether the tests use it as a member, a key, a keyword argument, a type or an import, and not as a variable."""
    member = rf"(\.|::){name}\b|\b{name}(:(?!=)|=(?!=))|\b(import|use)\b.*\b{name}\b"
    return name[0].isupper() or any(re.search(member, line) for line in tests)


def _declarations(code: str) -> Iterator[tuple[str, str, str]]:
    """Each name, with the type that has it if that is known, and its signature in words."""
    owner = ""
    offset = 0
    for line in code.split("\n"):
        holder = _HOLDER.match(line)
        if holder:
            owner = holder[1]
        elif re.match(r"}|(async )?def ", line):
            owner = ""
        found = _DECLARATION.search(STRING.sub(lambda string: " " * len(string[0]), line))
        is_local = found and found["keyword"] and line[:1].isspace() and not owner
        if found and not is_local:
            name = next(filter(None, map(found.group, _NAME_GROUPS)))
            receiver = found["receiver"] or (owner if line[:1].isspace() else "")
            yield name, receiver, _signature(code, offset + found.end())
        offset += len(line) + 1


def _signature(code: str, position: int) -> str:
    signature = _SIGNATURE.match(code, position)
    if not signature:
        return ""
    parameters = " ".join(signature[1].split()).rstrip(",")
    parameters = "`, `".join(_split_parameters(parameters))
    sentence = f"It takes `{parameters}`" if parameters else "It takes no arguments"
    result = signature[2].strip()
    if result.startswith((":", "throws")):
        result = ""
    result = result.partition(": ")[0].rstrip(":;")
    if result:
        sentence += f", and returns `{result}`"
    return f"{sentence}."


def _split_parameters(text: str) -> list[str]:
    """A comma inside brackets belongs to a parameter's type or default."""
    parameters = [""]
    depth = 0
    for piece in re.findall(r"[=-]>|, |.", text):
        if piece == ", " and not depth:
            parameters.append("")
            continue
        parameters[-1] += piece
        depth += (piece in "([{<") - (piece in ")]}>")
    return parameters


def _use(name: str, tests: list[str]) -> str:
    lines = [line for line in tests if name in names_in(line) and len(line) <= _LONGEST_USE and "`" not in line]
    lines = [line for line in lines if not re.match(r"(from|import|use|fn|def|func)\b|\w+,$", line)]
    return f"It is used as in `{lines[0]}`." if lines else ""


def _fullest(fix: FixText, sentence: str, *details: str) -> str:
    return " ".join([sentence, *(detail for detail in details if detail and not fix.quoted_in(detail))])


def _messages(fix: FixText) -> Iterator[str]:
    """The fixed parts of the fix's new strings, where a test has them too."""
    tests = "\n".join(fix.added_tests)
    expected = [string for _, string in STRING.findall(tests)]
    old = "\n".join(fix.old_code.values())
    for lines in fix.added_code.values():
        for line in lines:
            if re.match(r"\s*(from|import)\b|.*\brequire\(", line):
                continue
            for _, string in STRING.findall(line):
                for piece in _PLACEHOLDER.split(string):
                    shared = _shared_text(piece.strip(), tests, expected)
                    if shared and shared not in old and not fix.quoted_in(shared):
                        yield f"The exact text `{shared}`."


def _shared_text(piece: str, tests: str, expected: list[str]) -> str | None:
    """A test may hold all of a message, or only look for some of its words."""
    if len(piece) < _FEWEST_MESSAGE_CHARS or not IDENTIFIER.search(piece):
        return None
    if piece in tests:
        return piece
    parts = [each for each in expected if len(each) >= _FEWEST_MESSAGE_CHARS and each in piece]
    return max(parts, key=len, default=None)
