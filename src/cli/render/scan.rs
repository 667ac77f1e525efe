//! Prints a scan: who owns what, what is wrong, what could not be checked, and what to do next.

use std::collections::BTreeMap;

use serde::Serialize;

use super::findings::findings;
use super::page::{BOLD, CYAN, DIM, PLAIN, Page, RED, YELLOW};
use crate::clients::k8s::Cluster;
use crate::features::access::aws::AuthMode;
use crate::scan::draft::Undrafted;
use crate::scan::{AwsSummary, Component, Scan, SpotCandidate, Tool, Unchecked};
use crate::support::text::{count, shell_word, some_of};

/// The most components of one owner, or pinned workloads of one group, to show without `-v`.
const MAX_SHOWN: usize = 5;
/// The width of the name column. A longer name has its evidence on the next line.
const LABEL_WIDTH: usize = 34;

/// A draft plan that was written to disk.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WrittenDraft {
    pub file: String,
    pub purpose: String,
    pub required_vars: Vec<String>,
    pub notes: Vec<String>,
    /// Whether another file of that name was there already, and was left as it is.
    pub kept: bool,
}

pub fn text(
    scan: &Scan,
    cluster: &Cluster,
    drafted: Option<(&[WrittenDraft], &[Undrafted])>,
    verbose: bool,
) -> String {
    let mut page = Page::default();
    let scope = scan.namespace.as_ref().map(|name| format!("the namespace {name} in "));
    let title = format!("Scan of {}{}", scope.unwrap_or_default(), cluster.context);
    page.line(0, &[(BOLD, &title), (DIM, &format!(" ({})", cluster.server))]);
    components(&mut page, &scan.components, verbose);
    findings(&mut page, 0, &scan.findings, verbose);
    if let Some(account) = &scan.aws {
        aws(&mut page, account, verbose);
    }
    unchecked(&mut page, &scan.unchecked);
    if let Some((drafts, others)) = drafted {
        written(&mut page, drafts);
        undrafted(&mut page, others, verbose);
    }
    let drafts = drafted.map(|(drafts, _)| drafts);
    page.blank().wrapped(0, &summary(scan));
    match drafts.and_then(|drafts| drafts.iter().find(|draft| !draft.kept)) {
        None if drafts.is_none() && scan.has_drafts() => {
            page.labelled(0, (CYAN, "next: "), "add `--draft DIR` to have plans written for this");
        }
        Some(first) => {
            let vars = first.required_vars.iter().map(|name| format!(" --var {name}=VALUE"));
            let command =
                format!("migrate plan {}{}", shell_word(&first.file), String::from_iter(vars));
            page.line(0, &[(CYAN, "next: "), (PLAIN, &command)]);
        }
        _ => {}
    }
    page.finish()
}

fn components(page: &mut Page, all: &[Component], verbose: bool) {
    for (owner, owned) in by_owner(all) {
        page.blank().line(0, &[(BOLD, owner.name())]);
        let label =
            |it: &Component| format!("{}/{} {}", it.namespace, it.name, it.versions.join(", "));
        let shown = first_few(&owned, verbose);
        let width = shown
            .iter()
            .map(|it| label(it).len())
            .filter(|it| *it <= LABEL_WIDTH)
            .max()
            .unwrap_or(LABEL_WIDTH / 2);
        for it in shown {
            let label = label(it);
            let beside = if label.len() > width {
                page.line(2, &[(PLAIN, label.trim_end())]);
                ""
            } else {
                &label
            };
            page.line(2, &[(PLAIN, &format!("{beside:width$}  ")), (DIM, &it.evidence)]);
        }
        more(page, 2, owned.len() - shown.len());
    }
}

fn by_owner(all: &[Component]) -> BTreeMap<Tool, Vec<&Component>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    all.iter().for_each(|it| groups.entry(it.owner).or_default().push(it));
    groups
}

fn first_few<T>(all: &[T], verbose: bool) -> &[T] {
    if verbose || all.len() <= MAX_SHOWN + 1 { all } else { &all[..MAX_SHOWN] }
}

fn more(page: &mut Page, indent: usize, hidden: usize) {
    if hidden > 0 {
        page.line(indent, &[(DIM, &format!("and {hidden} more; -v shows all"))]);
    }
}

fn aws(page: &mut Page, account: &AwsSummary, verbose: bool) {
    let AwsSummary { authentication_mode, on_demand_groups, outdated_groups } = account;
    if authentication_mode.is_some() || on_demand_groups.is_some() {
        page.blank().line(0, &[(BOLD, "In AWS")]);
    }
    if let Some(mode) = authentication_mode {
        let advice = if *mode == AuthMode::ConfigMap.name() {
            ": aws-auth alone lets people in. An `accessEntries` step changes that."
        } else {
            "."
        };
        page.wrapped(2, &format!("The authentication mode is {mode}{advice}"));
    }
    for group in outdated_groups.iter().flatten() {
        let image = group
            .new_ami_type
            .map(|_| "Amazon Linux 2, for which EKS makes no more images".to_owned());
        let version = group
            .new_version
            .as_ref()
            .map(|new| format!("Kubernetes {}, behind the control plane's {new}", group.version));
        let faults = Vec::from_iter(image.into_iter().chain(version)).join(", and ");
        page.wrapped(2, &format!("nodegroup/{} runs {faults}.", group.name));
    }
    if on_demand_groups.as_ref().is_some_and(Vec::is_empty) {
        page.wrapped(2, "No managed node group has on-demand nodes.");
    }
    for SpotCandidate { name, nodes, instance_types, pinned } in on_demand_groups.iter().flatten() {
        let nodes = count(usize::try_from(*nodes).unwrap_or(0), "on-demand node");
        let types = Some(some_of(instance_types, 3)).filter(|types| !types.is_empty());
        let types = types.map(|types| format!(" ({types})")).unwrap_or_default();
        let sentence_end = match pinned {
            None => ".",
            Some(pinned) if pinned.is_empty() => "; no pod is pinned to them.",
            Some(_) => ", but these could not follow:",
        };
        page.wrapped(
            2,
            &format!("nodegroup/{name} has {nodes}{types} that could be Spot{sentence_end}"),
        );
        let pinned = Vec::from_iter(pinned.iter().flatten());
        let shown = first_few(&pinned, verbose);
        for (workload, why) in shown {
            page.wrapped(4, &format!("{workload}: {why}"));
        }
        more(page, 4, pinned.len() - shown.len());
    }
}

fn unchecked(page: &mut Page, all: &[Unchecked]) {
    if !all.is_empty() {
        page.blank().line(0, &[(BOLD, "Not checked")]);
    }
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for Unchecked { what, cause, failed } in all {
        by_cause.entry((!failed, cause)).or_default().push(what.as_str());
    }
    for ((_, cause), whats) in by_cause {
        page.labelled(2, (PLAIN, "- "), &format!("{}: {cause}", whats.join("; ")));
    }
}

fn written(page: &mut Page, drafts: &[WrittenDraft]) {
    page.blank().line(0, &[(BOLD, "Drafts")]);
    if drafts.is_empty() {
        page.wrapped(2, "There is none.");
    }
    for WrittenDraft { file, purpose, required_vars, notes, kept } in drafts {
        if *kept {
            page.line(2, &[(BOLD, file), (YELLOW, "  exists, and is left as it is")]);
            page.wrapped(
                4,
                "It, or its values file, differs from today's draft, which another --draft folder would get.",
            );
            continue;
        }
        page.line(2, &[(BOLD, file)]);
        let needs = Some(required_vars.join(" and ")).filter(|names| !names.is_empty());
        let needs = needs.map(|names| format!(" It needs {names}.")).unwrap_or_default();
        page.wrapped(4, &format!("{purpose}.{needs}"));
        for note in notes {
            page.wrapped(4, note);
        }
    }
}

fn undrafted(page: &mut Page, all: &[Undrafted], verbose: bool) {
    if !all.is_empty() {
        page.blank().line(0, &[(BOLD, "No draft")]);
    }
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for Undrafted { component, cause, failed } in all {
        by_cause.entry((!failed, cause)).or_default().push(component);
    }
    for ((is_expected, cause), components) in by_cause {
        let names = some_of(components, if verbose { usize::MAX } else { MAX_SHOWN });
        let label = if is_expected { (PLAIN, "- ") } else { (RED.bold(), "error: ") };
        page.labelled(2, label, &format!("{names}: {cause}"));
        if !is_expected {
            let help = "try `helm template` on that chart, or name another with `--known FILE`";
            page.labelled(2, (CYAN, "help: "), help);
        }
    }
}

fn summary(scan: &Scan) -> String {
    let owners = by_owner(&scan.components).into_iter();
    let owners =
        some_of(owners.map(|(owner, owned)| format!("{} {}", owned.len(), owner.name())), 7);
    let components = match scan.components.len() {
        0 => "No components were seen".to_owned(),
        many => format!("{}: {owners}", count(many, "component")),
    };
    let (problems, guesses) = scan.tally();
    let problems = match (problems, scan.unchecked.is_empty()) {
        (0, true) => "No problems".to_owned(),
        (0, false) => "No problems in what was checked".to_owned(),
        (many, _) => count(many, "problem"),
    };
    match guesses {
        0 => format!("{components}. {problems}."),
        many => format!("{components}. {problems}, and {}.", count(many, "suspicion")),
    }
}
