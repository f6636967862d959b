"""Everything that is derived from run directories: statistics, the gate, triage, and reports of them.

`analysis` computes the figures, `wording` puts them into words, and `formats` lays them out.
"""

from coder_eval.reports.analysis.suites import Suite
from coder_eval.reports.files import print_summary, render, write_reports
from coder_eval.reports.formats.results import ExperimentSummary, RunSummary, VariantSummary
from coder_eval.reports.loading import load
from coder_eval.reports.report import Report
from coder_eval.reports.trials import TrialSummary

__all__ = [
    "ExperimentSummary",
    "Report",
    "RunSummary",
    "Suite",
    "TrialSummary",
    "VariantSummary",
    "load",
    "print_summary",
    "render",
    "write_reports",
]
