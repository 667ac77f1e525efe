//! `fluxHandover`: a HelmRelease that finds the release, and upgrades it in place.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::delivery::{propose_creation, require_match};
use super::deployed::DeployedRelease;
use super::exposure::exposed;
use super::first_sync::{FirstSync, Syncer};
use super::{Handover, Tool};
use crate::clients::helm::{Recipe, Release};
use crate::clients::k8s::Request;
use crate::engine::{
    Change, Compile, CompileContext, Context, Decision, Effect, Hold, Key, Placed, Step, place,
};
use crate::error::{Error, Result};
use crate::features::gitops::kinds;
use crate::model::finding::Checked;
use crate::model::object::health::{Condition, Progress, find_condition};
use crate::model::object::provenance::{FLUX_MANAGER, FLUX_NAME, FLUX_NAMESPACE};
use crate::model::object::{FieldPath, Name, Object, ObjectRef, items, text};
use crate::support::template;
use crate::support::text::shell_word;

const TEMPLATE: &str = include_str!("flux-helmrelease.yaml.tera");

/// With another value in any of these, Flux would install a second release beside this one.
const IDENTITY_FIELDS: [&str; 3] = ["releaseName", "targetNamespace", "storageNamespace"];
const CONTENT_FIELDS: [&str; 8] = [
    "chart.spec.chart",
    "chart.spec.version",
    "chart.spec.sourceRef.name",
    "values",
    "valuesFrom",
    "postRenderers",
    "install.remediation",
    "upgrade.remediation",
];

/// Makes a Helm release a Flux HelmRelease.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    release: Name,
    namespace: Name,
    /// The chart repository's URL. The default is that of the plan's `helmAdopt`.
    repo: Option<String>,
    /// The default is the release's.
    chart: Option<String>,
    /// The default is the release's.
    version: Option<String>,
    /// Reach an OCI registry without TLS.
    #[serde(default)]
    plain_http: bool,
    /// The name of the HelmRelease and of its source. The default is the release's.
    name: Option<Name>,
    /// Where the two go. The default is `flux-system`.
    flux_namespace: Option<Name>,
    /// A Secret there with the repository's login.
    secret_ref: Option<Name>,
    /// A file to save them in, for Git.
    write_to: Option<String>,
    /// With false, the step pauses until Git has delivered them.
    create: Option<bool>,
}

struct Flux {
    handover: Handover,
    secret_ref: Option<Name>,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        let home = self.flux_namespace.as_deref().unwrap_or("flux-system");
        let handover = Handover {
            tool: Tool::Flux,
            app: kinds::helm_releases()
                .named(Some(home), self.name.as_ref().unwrap_or(&self.release)),
            release: Release {
                name: self.release.to_string(),
                namespace: self.namespace.to_string(),
            },
            repo: self.repo,
            chart: self.chart,
            version: self.version,
            plain_http: self.plain_http,
            write_to: self.write_to.map(|file| cx.path(&file)),
            create: self.create.unwrap_or(true),
            renderings: Default::default(),
        };
        Ok(Box::new(Flux { handover: handover.checked(cx)?, secret_ref: self.secret_ref }))
    }
}

#[async_trait(?Send)]
impl Step for Flux {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let Handover { app, release, .. } = &self.handover;
        cx.view.require(&app.resource).await?;
        let deployed =
            self.handover.deployed(cx).await?.ok_or_else(|| self.handover.no_release())?;
        let objects = self.objects(&deployed)?;
        let upgrade = Upgrade { handover: &self.handover, recipe: deployed.contents.recipe };
        let mut decision = Decision::done(format!("{app} manages {release}"));
        let Some(live) = cx.view.get(app).await? else {
            self.handover.require_deployed(&deployed)?;
            return self.begin(cx, &deployed, &upgrade, &objects, decision).await;
        };
        require_match(app, &live, &objects[1], &IDENTITY_FIELDS)?;
        let latest = &live["status"]["history"][0];
        let has_it = latest["name"] == *release.name
            && (latest["status"] == "deployed" || cx.was_done_before());
        if has_it && self.handover.expected(cx).is_empty() {
            // The release was handed over before this run, so Git decides what happens to it now.
            return Ok(decision);
        }
        if !cx.view.is_foreseen(app) && !cx.was_done_before() {
            self.check_content(cx, &live).await?;
        }
        if let Some(state) = readiness(cx.step, &live)? {
            let hint = format!(
                "see `kubectl describe {}`, and check that Flux is running",
                app.for_kubectl()
            );
            decision.holds(
                cx.view,
                Hold::new(Key::of("ready", app), format!("{app} to be Ready"), state, hint),
            );
            return Ok(decision);
        }
        self.handover.verify(cx, &upgrade, &mut decision).await?;
        Ok(decision)
    }
}

impl Flux {
    /// Returns the HelmRepository and the HelmRelease.
    fn objects(&self, deployed: &DeployedRelease) -> Result<[Value; 2]> {
        let mut vars = deployed.vars(&self.handover);
        let own = json!({
            "oci": deployed.is_oci(),
            "plainHttp": deployed.plain_http,
            "secretRef": self.secret_ref.as_deref().unwrap_or_default(),
            // Keep enough history that the first upgrade prunes no revision.
            "maxHistory": (deployed.earlier.len() + 2).max(10),
        });
        json_patch::merge(&mut vars, &own);
        let objects = template::built_in(TEMPLATE, &vars)?.try_into();
        objects.map_err(|_| Error::new("the template does not give a source and a HelmRelease"))
    }

    /// Compares the HelmRelease with the revision that Flux found, as Flux may have upgraded since.
    async fn check_content(&self, cx: &Context<'_>, live: &Object) -> Checked<()> {
        let made =
            items(&live["status"]["history"]).iter().filter_map(|each| each["version"].as_u64());
        let found = self.handover.deployed_before(cx, made.min().unwrap_or(u64::MAX)).await?;
        let [_, wanted] = self.objects(&found.ok_or_else(|| self.handover.no_release())?)?;
        Ok(require_match(&self.handover.app, live, &wanted, &CONTENT_FIELDS)?)
    }

    async fn begin(
        &self,
        cx: &Context<'_>,
        deployed: &DeployedRelease,
        upgrade: &Upgrade<'_>,
        objects: &[Value; 2],
        mut decision: Decision,
    ) -> Checked<Decision> {
        let handover @ Handover { app, release, .. } = &self.handover;
        let rendering = handover.rendering(cx, deployed).await?;
        let (exposures, secrets): (Vec<_>, Vec<_>) =
            exposed(&deployed.contents.values, &rendering.rendered).into_iter().unzip();
        decision.findings.extend(exposures);
        if !cx.view.assumptions().any(|effect| effect.delegated_to().is_some()) {
            let sync = FirstSync { cx, handover, deployed, rendering: &rendering, syncer: upgrade };
            let placed = place(
                cx.view,
                Some(&release.namespace),
                &rendering.rendered.objects,
                &mut decision,
            )
            .await?;
            sync.check_hooks(&rendering.rendered.upgrade_hooks, "at the handover", &mut decision)
                .await?;
            let prediction = sync.predict(&placed, &mut decision).await?;
            if handover.expected(cx).is_empty() {
                return Ok(decision.with(self.with_bookkeeping(prediction, deployed)));
            }
        }
        if let Some(export) = handover.export(cx, objects)? {
            return Ok(decision.with(export));
        }
        let source = kinds::helm_repositories().named(app.namespace.as_deref(), &app.name);
        let (target, body) = match cx.view.get(&source).await? {
            None if handover.create => (&source, &objects[0]),
            None => (app, &objects[1]),
            Some(live) => {
                require_match(&source, &live, &objects[0], &["url"])?;
                (app, &objects[1])
            }
        };
        // Do the dry run even if Git will deliver the object, so that the server validates it.
        let change = propose_creation(cx, target, body, &secrets).await?;
        if handover.create {
            decision.changes.push(change);
        } else {
            decision.pause = Some(handover.awaiting_git());
        }
        Ok(decision)
    }

    /// Adds Flux's own writes to the prediction. Its upgrade adds a revision and supersedes the
    /// present one. It also makes a HelmChart, which stays when a suspended HelmRelease is deleted.
    fn with_bookkeeping(
        &self,
        mut prediction: Change,
        DeployedRelease { record, .. }: &DeployedRelease,
    ) -> Change {
        let Handover { release, app, .. } = &self.handover;
        let [superseded, next] = record.upgraded(release);
        let home = app.namespace.as_deref().unwrap_or_default();
        let chart = kinds::helm_charts().named(Some(home), &format!("{home}-{}", app.name));
        let made =
            json!({"metadata": {"name": chart.name, "uid": uuid::Uuid::new_v4().to_string()}});
        prediction.effects.extend(self.handover.delegated(vec![
            Effect::new(
                &release.record(record.revision()),
                Some(record.0.clone()),
                Some(superseded),
                FLUX_MANAGER,
            ),
            Effect::new(&release.record(record.revision() + 1), None, Some(next), FLUX_MANAGER),
            Effect::new(&chart, None, Some(made.into()), FLUX_MANAGER),
        ]));
        prediction.part_of(release)
    }
}

/// Returns the HelmRelease's state, or `None` once it is Ready. Fails if Flux has given up.
fn readiness(step: &str, live: &Object) -> Result<Option<String>> {
    let is_current = live["status"]["observedGeneration"] == live["metadata"]["generation"];
    let stalled =
        find_condition(live, "Stalled").filter(|stalled| is_current && stalled["status"] == "True");
    if let Some(stalled) = stalled {
        let reason = find_condition(live, "Ready").unwrap_or(stalled);
        // If Flux itself retried, it would add a revision that no rollback knows about.
        let hint = format!(
            "roll back with `--step {}`, mend the cause, and apply again",
            shell_word(step)
        );
        return Err(
            Error::new(format!("Flux has given up: {}", text(&reason["message"]))).hint(hint)
        );
    }
    let ready = Condition::Status { kind: "Ready".into(), status: "True".into() };
    Ok(match ready.check(Some(live)) {
        _ if live["spec"]["suspend"] == true => Some("it is suspended".to_owned()),
        Progress::Met if is_current => None,
        Progress::Met => Some("Flux has not seen its latest change".to_owned()),
        Progress::Pending(state) | Progress::Failed(state) => Some(state),
    })
}

/// Flux upgrades in the way that the release was last applied, and labels each object.
struct Upgrade<'a> {
    handover: &'a Handover,
    recipe: Recipe,
}

impl Upgrade<'_> {
    fn labels(&self) -> [(&'static str, &str); 2] {
        let app = &self.handover.app;
        [(FLUX_NAME, &app.name), (FLUX_NAMESPACE, app.namespace.as_deref().unwrap_or_default())]
    }
}

impl Syncer for Upgrade<'_> {
    fn request(&self, Placed { document, target, live }: &Placed<'_>) -> Request {
        let mut body = self.handover.release.stamp(document.body_for(target));
        for (key, value) in self.labels() {
            FieldPath::label(key).set(&mut body, Some(value.into()));
        }
        Request {
            manager: FLUX_MANAGER.to_owned(),
            ..self.recipe.request(target, body, live.as_ref())
        }
    }

    fn marks(&self) -> Vec<FieldPath> {
        self.labels().map(|(key, _)| FieldPath::label(key)).into()
    }

    fn tracks(&self, _: &ObjectRef, live: &Object) -> bool {
        self.labels().iter().all(|(key, value)| live.label(key) == Some(value))
    }
}
