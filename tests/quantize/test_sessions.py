from helpers import ROOT


def test_one_module_opens_sessions():
    """So a provider, or a library of custom operators, needs adding in one place only."""
    modules = (ROOT / "src").rglob("*.py")
    opening = [path.name for path in modules if "InferenceSession(" in path.read_text()]
    assert opening == ["sessions.py"]
