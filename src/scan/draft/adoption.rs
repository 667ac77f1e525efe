//! The plan that makes a recognised component a Helm release, be it hand-installed or an add-on.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{ADOPT, Draft, Drafter, Var};
use crate::clients::helm::values::{self, CommentedValues};
use crate::clients::helm::{Chart, ChartSource, Installation, Release, version_that_ships};
use crate::clients::k8s::Served;
use crate::error::{Error, Result};
use crate::features::helm::adopt::fit::{Fit, Fitting, MAX_RENDERS};
use crate::model::object::FieldPath;
use crate::scan::Component;
use crate::scan::known::Known;
use crate::support::secrets::mask::holds_secret;
use crate::support::secrets::names::is_secret_name;
use crate::support::text::{count, duration, some_of};
use crate::support::yaml;

/// A repository behind a firewall may never answer.
const FETCH_TIMEOUT: Duration = Duration::from_secs(90);

/// A component's main container, and what is known of its chart.
pub struct Adoptable<'a> {
    pub component: &'a Component,
    pub known: &'a Known,
    pub main: &'a Value,
    pub release: Release,
    /// The EKS add-on that has to be released first.
    pub addon: Option<String>,
}

/// The chart for what is running, or why it cannot be fetched.
struct Fetched {
    version: Option<String>,
    chart: Result<Chart>,
}

impl Drafter<'_> {
    /// Drafts the plan, with no values if the chart cannot be fetched. Fails if it does not render.
    pub(super) async fn adoption(&self, subject: &Adoptable<'_>) -> Result<Draft> {
        let Adoptable {
            component: Component { name, namespace, members, versions, .. },
            known,
            release,
            addon,
            ..
        } = subject;
        let Fetched { version, chart } = self.fetch(subject).await;
        let mut vars = Vec::new();
        if known.repo.is_some() {
            let about = match &versions[..] {
                [] => "the version of the chart that matches what runs".to_owned(),
                versions => format!("the version of the chart that ships {}", some_of(versions, 3)),
            };
            vars.push(Var::new("chartVersion", about, version));
        }
        let (mut file, mut unknown) = stated_values(subject);
        let fit = match chart {
            Ok(chart) => Ok(self.fit(subject, chart, file.values.clone()).await?),
            Err(error) => Err(error),
        };
        let mut notes = match &fit {
            Ok(fit) => notes(fit),
            Err(error) => {
                let why = error.message.lines().next().unwrap_or_default();
                vec![format!("No values are suggested yet: {why}.")]
            }
        };
        if release.name != *name {
            notes.push(format!(
                "The release is named {}, since its objects' labels have that name.",
                release.name
            ));
        }
        let replaces = fit.as_ref().is_ok_and(|fit| !fit.to_replace.is_empty());
        if let Ok(fit) = fit {
            file.extend(fit.values);
            for key in fit.unknown {
                if unknown.iter().all(|(known, _)| *known != key) {
                    unknown.push(variable_for(key));
                }
            }
        }
        let mut in_plan = json!({});
        for (key, var) in unknown {
            key.set(&mut in_plan, Some(format!("{{{{ vars.{} | str }}}}", var.name).into()));
            vars.push(var);
        }

        let mut kinds: Vec<_> =
            members.iter().map(|it| it.target.resource.plural.as_str()).collect();
        kinds.sort_unstable();
        kinds.dedup();
        let inline = values::leaves(&in_plan).next().and_then(|_| yaml::to_string(&in_plan).ok());
        let facts = json!({
            "release": release.name,
            "namespace": namespace,
            "repo": known.repo.as_deref().unwrap_or_default(),
            "chart": known.chart,
            "values": inline.iter().flat_map(|text| text.lines()).collect::<Vec<_>>(),
            "replaces": replaces,
            "kinds": kinds,
            "globs": self.served_groups(known).await,
            "churn": known.churn,
            "addon": addon.as_deref().unwrap_or_default(),
        });
        let purpose = match addon {
            Some(addon) => format!("Move the EKS add-on {addon} in {namespace} to Helm"),
            None => format!("Move the hand-installed {name} in {namespace} to Helm"),
        };
        let draft = Draft::new(format!("adopt-{}", release.name), purpose, (ADOPT, facts));
        Ok(Draft { vars, notes, values: Some(file), ..draft })
    }

    async fn fetch(&self, Adoptable { component, known, .. }: &Adoptable<'_>) -> Fetched {
        (self.progress)(&format!("fetching the chart for {}", component.name), true);
        let mut version = component.chart.as_ref().and_then(|chart| chart.version.clone());
        let fetching = async {
            let Some(repo) = &known.repo else {
                return self.helm.fetch(&ChartSource::local(Path::new(&known.chart))?).await;
            };
            if version.is_none() {
                version = Some(self.find_version(repo, &known.chart, &component.versions).await?);
            }
            self.helm.fetch(&ChartSource::in_repo(repo, &known.chart, version.clone(), false)).await
        };
        let slow = |_| {
            Err(Error::new(format!("fetching the chart took over {}", duration(FETCH_TIMEOUT))))
        };
        let chart = tokio::time::timeout(FETCH_TIMEOUT, fetching).await.unwrap_or_else(slow);
        Fetched { version, chart }
    }

    async fn find_version(&self, repo: &str, chart: &str, running: &[String]) -> Result<String> {
        let unknown =
            |why: String| Error::new(format!("the chart's version is not known, as {why}"));
        let tag = match running {
            [tag] => tag,
            [] => return Err(unknown("the image has no tag".into())),
            several => return Err(unknown(format!("{} are running", some_of(several, 3)))),
        };
        if repo.starts_with("oci://") {
            // A registry has no index, but many charts in one are numbered like their program.
            let bare = tag.trim_start_matches('v');
            let found =
                self.helm.fetch(&ChartSource::in_repo(repo, chart, Some(bare.into()), false)).await;
            let ships_it = found.ok().filter(|it| it.app_version.trim_start_matches('v') == bare);
            return ships_it
                .map(|it| it.version)
                .ok_or_else(|| unknown("a registry has no index".into()));
        }
        let listed = self.helm.versions(repo, chart).await?;
        let version = version_that_ships(&listed, tag).map(str::to_owned);
        version.ok_or_else(|| unknown(format!("none in {repo} ships {tag}")))
    }

    async fn fit(
        &self,
        Adoptable { component, release, .. }: &Adoptable<'_>,
        chart: Chart,
        values: Value,
    ) -> Result<Fit> {
        let view = self.view;
        let helm = self.helm;
        let doing = format!(
            "fitting {} {} to {}/{}",
            chart.name, chart.version, component.namespace, component.name
        );
        (self.progress)(&doing, true);
        let what = Installation {
            release: release.clone(),
            chart: Rc::new(chart),
            values,
            hooks: false,
            is_upgrade: false,
        };
        let mut members = Vec::new();
        for target in component.members.iter().map(|member| &member.target) {
            members.extend(view.get(target).await?.map(|object| (target.clone(), object)));
        }
        let progress = |done| {
            (self.progress)(&format!("{doing}: render {done} of at most {MAX_RENDERS}"), false)
        };
        let capabilities = &view.capabilities().await?;
        let fitting = Fitting {
            view,
            helm,
            what: &what,
            capabilities,
            members,
            wanted: &|_, _| true,
            focus: None,
            progress: &progress,
        };
        let fit = fitting.run().await?;
        (self.progress)(
            &format!(
                "found {} in {}",
                count(fit.values.comments.len(), "value"),
                count(fit.renders, "render")
            ),
            true,
        );
        Ok(fit)
    }

    /// Returns globs for the component's API groups that are served. An unmatched glob would block.
    async fn served_groups(&self, known: &Known) -> Vec<String> {
        let mut globs = Vec::new();
        for group in &known.groups {
            let served = self.view.served(|served: &Served| served.resource.group == *group).await;
            globs.extend((!served.is_ok_and(|it| it.is_empty())).then(|| format!("*.{group}")));
        }
        globs
    }
}

/// Returns the required values that can be read from the cluster, and a variable for each other.
fn stated_values(
    Adoptable { component, known, main, .. }: &Adoptable<'_>,
) -> (CommentedValues, Vec<(FieldPath, Var)>) {
    let mut file = CommentedValues::default();
    let mut unknown = Vec::new();
    let mut state = |key: FieldPath, value: &str, comment: String| {
        key.set(&mut file.values, Some(value.into()));
        file.comments.insert(key, comment);
    };
    if let (Some(key), Some(leader)) = (&known.name_value, component.members.first()) {
        state(key.path(), &leader.target.name, format!("Keeps the name of {}.", leader.target));
    }
    for needed in &known.values {
        let key = needed.key.path();
        let is_secret = is_secret_name(key.last_name());
        match needed.seen_in(main).filter(|seen| !is_secret && !holds_secret("", &json!(seen))) {
            Some(seen) => state(key, seen, format!("Keeps {}.", needed.about)),
            None => unknown.push((
                key,
                Var { is_secret, ..Var::new(&needed.var, needed.about.clone(), None) },
            )),
        }
    }
    (file, unknown)
}

/// Returns a plan variable for a value that the chart requires.
fn variable_for(key: FieldPath) -> (FieldPath, Var) {
    let name =
        Vec::from_iter(key.names()).join("_").replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let about = format!("the chart's value {key}, which nothing that runs shows");
    let is_secret = is_secret_name(key.last_name());
    (key, Var { is_secret, ..Var::new(&name, about, None) })
}

fn notes(Fit { left_out, to_replace, hooks, unreadable, .. }: &Fit) -> Vec<String> {
    let note = |before: &str, names: String, after: &str| {
        (!names.is_empty()).then(|| format!("{before} {names}{after}"))
    };
    let notes = [
        note(
            "With these values the chart does not render",
            some_of(left_out, 5),
            ". Have it do so, or that stays outside the release.",
        ),
        note(
            "Helm cannot change",
            some_of(to_replace, 8),
            " in place, so the plan makes that again around the running pods, which then roll.",
        ),
        note(
            "The plan skips the chart's install hooks, as the component is set up already:",
            some_of(hooks, 12),
            ".",
        ),
        note(
            "You may not list",
            some_of(unreadable, 3),
            ", so the values may miss settings there. The preview finds those.",
        ),
    ];
    notes.into_iter().flatten().collect()
}
