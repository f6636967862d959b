"""Everything that is derived from run directories: statistics, the gate, triage, and reports of them."""

from coder_eval.reports.analysis.suites import Suite
from coder_eval.reports.files import print_summary, render, write_reports
from coder_eval.reports.formats.results import ExperimentSummary, RunSummary, VariantSummary
from coder_eval.reports.report import Report, load
from coder_eval.reports.trials import Trial

__all__ = [
    "ExperimentSummary",
    "Report",
    "RunSummary",
    "Suite",
    "Trial",
    "VariantSummary",
    "load",
    "print_summary",
    "render",
    "write_reports",
]
