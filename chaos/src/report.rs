use std::collections::BTreeMap;
use std::fmt::Debug;

use crate::{CheckResult, Layout, SECOND_US};

/// The limit for each kind of violation on each layout.
const MAX_SHOWN_VIOLATIONS: usize = 5;

/// Formats the results as Markdown.
pub fn format_report(results: &[(Layout, CheckResult)]) -> String {
    let mut lines = format_header(
        "Layout | Confirmed | Failed publishes | Faults | Failovers | Dead letters | Undeliverable \
         | Lost | Out of order | Over a limit | Repeats in a fault | Repeats in a stall | Other repeats | Frozen runs \
         | Workflows | Workflow violations",
    );
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    let mut violations = Vec::new();
    for (layout, result) in results {
        let CheckResult {
            confirmed_count,
            unconfirmed_count,
            effects,
            lost,
            out_of_order,
            unexplained_repeats,
            ..
        } = result;
        let counts = [
            effects.len(),
            effects.iter().filter(|effect| effect.kind.is_failover()).count(),
            result.dead_letter_count,
            result.undeliverable_count,
            lost.len() + result.lost_undeliverable.len(),
            out_of_order.len(),
            result.over_limit.len(),
            effects.iter().map(|effect| effect.repeat_count).sum(),
            result.stall_repeat_count,
            unexplained_repeats.len(),
            result.frozen_run_count,
            result.workflow_count,
            result.workflow_violations.len(),
        ];
        let counts = counts.map(|count| count.to_string()).join(" | ");
        lines.push(format!("| {layout:?} | {confirmed_count} | {unconfirmed_count} | {counts} |"));
        for effect in effects {
            by_kind.entry((effect.kind, format!("{layout:?}"))).or_default().push(effect);
        }
        violations.extend(format_violations(*layout, "lost", lost));
        violations.extend(format_violations(
            *layout,
            "lost undeliverable follow-up",
            &result.lost_undeliverable,
        ));
        violations.extend(format_violations(*layout, "out of order", out_of_order));
        violations.extend(format_violations(*layout, "over a limit", &result.over_limit));
        violations.extend(format_violations(
            *layout,
            "repeated with no fault",
            unexplained_repeats,
        ));
        violations.extend(format_violations(*layout, "workflow", &result.workflow_violations));
        violations.extend(format_violations(*layout, "aborted", result.failure.as_slice()));
    }

    lines.push(String::new());
    lines.extend(format_header(
        "Fault | Layout | Count | Repeats | Median to resume | Longest to resume",
    ));
    for ((kind, layout), mut effects) in by_kind {
        effects.sort_by_key(|effect| effect.max_delay_us);
        let (fault_count, repeat_count) =
            (effects.len(), effects.iter().map(|effect| effect.repeat_count).sum::<usize>());
        let [median, max_delay] = [fault_count / 2, fault_count - 1]
            .map(|index| effects[index].max_delay_us as f64 / SECOND_US as f64);
        lines.push(format!(
            "| {kind:?} | {layout} | {fault_count} | {repeat_count} | {median:.1} s | {max_delay:.1} s |"
        ));
    }
    lines.push(String::new());
    lines.push(if violations.is_empty() {
        "No guarantee was violated.".into()
    } else {
        violations.join("\n")
    });
    lines.join("\n")
}

fn format_header(columns: &str) -> Vec<String> {
    vec![format!("| {columns} |"), "|---".repeat(columns.split('|').count()) + "|"]
}

fn format_violations(layout: Layout, label: &str, violations: &[impl Debug]) -> Vec<String> {
    let line = |violation| format!("FAILED on {layout:?}: {label}: {violation:?}");
    violations.iter().take(MAX_SHOWN_VIOLATIONS).map(line).collect()
}
