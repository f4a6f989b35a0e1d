import pytest

from taskkeep._reports import describe


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("1 +", "SyntaxError: invalid syntax"),
        ("raise ExceptionGroup('all', [ExceptionGroup('', [KeyError('a')])])", "KeyError: 'a'"),
    ],
)
def test_an_error_is_named_by_its_own_cause(source, words):
    with pytest.raises(Exception, match=r"syntax|all") as raised:
        exec(source)
    report = describe(raised.value)
    assert report["error"] == words
    assert words in report["traceback"]
