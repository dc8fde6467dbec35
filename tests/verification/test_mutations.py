import symcrb as sc
from tests.verification.slips import rewritings, slips


def test_every_planted_slip_is_refuted():
    cases = slips(200)
    assert len({case.kind for case in cases}) == 7
    assert [case for case in cases if sc.verify(case.claim, case.truth).status != "refuted"] == []


def test_every_rewriting_is_confirmed():
    cases = rewritings()
    assert len(cases) >= 50
    assert [case for case in cases if not sc.verify(case.claim, case.truth)] == []
