//! Runs the engine with one toy feature, and with none of the real ones.
//!
//! A `lamp` step keeps a colour in a ConfigMap, and switches a lamp on in a pretend AWS service.

use std::cell::RefCell;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::journal::{Ending, StepOutcome};
use super::testing::{Harness, config_map};
use super::*;
use crate::clients::aws::{self, Aws, AwsError, AwsKind};
use crate::error::Result;
use crate::model::finding::{Checked, declare_codes};
use crate::model::object::{Object, ObjectRef, Resource};

const LAMPS: Feature = Feature {
    steps: &[StepKind::of::<LampStep>("lamp", Role::Other)],
    aws: &[&Lamps],
    findings: ALL,
    rules: &Lamps,
    undo: |_| Box::new(Lamps),
};

declare_codes! {
    LAMP_TOO_BRIGHT Blocker "lamp.too-bright" "The colour is white." "Choose another.",
}

thread_local! {
    static CALLS: RefCell<Vec<String>> = RefCell::default();
}

#[derive(Deserialize, JsonSchema)]
struct LampStep {
    colour: String,
}

impl Compile for LampStep {
    fn compile(self, _: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        Ok(Box::new(self))
    }
}

#[async_trait(?Send)]
impl Step for LampStep {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let settings = cx.view.get(&config_map("lamp")).await?.unwrap();
        let patch = json!({"data": {"colour": self.colour}});
        if let Some(change) =
            cx.view.propose_merge(&config_map("lamp"), &settings, patch, cx.manager()).await?
        {
            return Ok(Decision::default().with(change));
        }
        if cx.effects_in_any_run().iter().any(|effect| effect.target == lamp()) {
            return Ok(Decision::done("it is on"));
        }
        Ok(Decision::default().with(switch("on")))
    }
}

struct Lamps;

fn lamp() -> ObjectRef {
    Lamps.resource().named(None, "desk")
}

fn switch(state: &str) -> Change {
    Change::aws(&lamp(), None, Some(aws::object(&lamp(), json!(state), json!({}))))
}

#[async_trait(?Send)]
impl AwsKind for Lamps {
    fn resource(&self) -> Resource {
        aws::resource("Lamp", "lamps")
    }

    async fn read(&self, _: &Aws, _: &ObjectRef) -> Result<Option<Object>, AwsError> {
        Ok(None)
    }

    async fn write(
        &self,
        _: &Aws,
        _: &ObjectRef,
        _: Option<&Object>,
        after: Option<&Object>,
    ) -> Result<(), AwsError> {
        CALLS.with_borrow_mut(|calls| calls.push(after.unwrap()["spec"].as_str().unwrap().into()));
        Ok(())
    }
}

fn colour_after(effect: &Effect) -> Option<&str> {
    effect.after.as_ref()?["data"]["colour"].as_str()
}

#[async_trait(?Send)]
impl Rules for Lamps {
    fn reversibility(&self, effect: &Effect) -> Result<Option<Reversibility>> {
        Ok((colour_after(effect) == Some("ultraviolet"))
            .then(|| Reversibility::Irreversible("it fades the desk".into())))
    }

    async fn check_changes(&self, _: &View, changes: &[Change]) -> Result<Vec<Finding>> {
        let effects = changes.iter().flat_map(|change| &change.effects);
        let white = effects.filter(|effect| colour_after(effect) == Some("white"));
        Ok(white.map(|effect| Finding::new(LAMP_TOO_BRIGHT, &effect.target, "", "")).collect())
    }
}

#[async_trait(?Send)]
impl Undo for Lamps {
    fn claims(&self, item: &UndoItem) -> bool {
        item.effect.target == lamp()
    }

    async fn decide(
        &self,
        _: &Undoer,
        view: &View,
        _: &UndoItem,
        _: Option<Object>,
    ) -> Checked<UndoDecision> {
        let is_off = view.is_foreseen(&lamp())
            || CALLS.with_borrow(|calls| calls.ends_with(&["off".into()]));
        Ok(if is_off { UndoDecision::Done } else { UndoDecision::change(switch("off")) })
    }
}

fn desk(features: &'static [Feature]) -> Harness {
    Harness::new(
        Registry(features),
        "- {kind: ConfigMap, metadata: {name: lamp}, data: {colour: red}}",
    )
}

fn step(colour: &str) -> String {
    format!("- {{id: light, lamp: {{colour: {colour}}}}}")
}

fn state(harness: &Harness) -> (String, Vec<String>) {
    let settings = harness.cluster.get(&config_map("lamp")).unwrap();
    (settings["data"]["colour"].as_str().unwrap().into(), CALLS.with_borrow(Vec::clone))
}

#[tokio::test]
async fn a_feature_is_previewed_applied_once_and_undone_in_its_own_way() {
    let desk = desk(&[LAMPS]);
    let summary = desk.preview(&step("blue")).await.summary;
    assert_eq!((summary.update, summary.create), (1, 1));
    assert_eq!(state(&desk), ("red".into(), vec![]));

    assert_eq!(desk.apply(&step("blue"), &[]).await.unwrap().unwrap().ending, Ending::Complete);
    assert!(desk.apply(&step("blue"), &[]).await.unwrap().is_none());
    assert_eq!(state(&desk), ("blue".into(), vec!["on".into()]));

    assert_eq!(desk.roll_back().await.unwrap().unwrap().ending, Ending::Complete);
    assert_eq!(state(&desk), ("red".into(), vec!["on".into(), "off".into()]));
}

#[tokio::test]
async fn its_rules_block_until_its_finding_is_accepted() {
    let desk = desk(&[LAMPS]);
    let refusal = desk.apply(&step("white"), &[]).await.err().unwrap();
    assert_eq!(refusal.message, "1 blocker in the way; nothing was changed");
    assert_eq!(state(&desk).0, "red");
    let accepting =
        |code: &str| step("white").replace("id: light", &format!("id: light, accept: [{code}]"));
    desk.mistake(&accepting("lamp.too-brihgt")).says("did you mean `lamp.too-bright`?");
    desk.apply(&accepting("lamp.too-bright"), &[]).await.unwrap();
    assert_eq!(state(&desk).0, "white");
}

#[tokio::test]
async fn one_features_verdict_holds_for_another_features_step() {
    const STEP_ONLY: Feature = Feature { steps: LAMPS.steps, aws: LAMPS.aws, ..Feature::EMPTY };
    const RULES_ONLY: Feature = Feature { rules: &Lamps, ..Feature::EMPTY };
    let desk = desk(&[STEP_ONLY, RULES_ONLY]);
    let paused = desk.apply(&step("ultraviolet"), &[]).await.unwrap().unwrap();
    let reason = "its next change is irreversible: configmap/app/lamp: it fades the desk";
    assert_eq!(paused.steps, [("light".into(), StepOutcome::Paused(reason.into()))]);
    assert_eq!(state(&desk).0, "red");
    desk.apply(&step("ultraviolet"), &["light"]).await.unwrap();
    assert_eq!(state(&desk).0, "ultraviolet");
}

#[tokio::test]
async fn an_effect_that_two_features_claim_is_not_undone_by_either() {
    const RIVAL: Feature = Feature { undo: LAMPS.undo, ..Feature::EMPTY };
    let desk = desk(&[LAMPS, RIVAL]);
    desk.apply(&step("blue"), &[]).await.unwrap();
    assert!(desk.roll_back().await.err().unwrap().message.contains("several features"));
    assert_eq!(state(&desk), ("blue".into(), vec!["on".into()]));
}

#[test]
fn the_engine_knows_only_the_step_kinds_that_it_is_handed() {
    desk(&[LAMPS]).mistake("- {id: a}").says("choose from `lamp`");
    desk(&[]).mistake(&step("blue")).says("unknown field `lamp`");
}
