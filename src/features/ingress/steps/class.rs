//! `ingressClass`: moves the class annotation to `spec.ingressClassName`, keeping the same ALB.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{IngressSelection, class_finding};
use crate::clients::k8s::{Method, Request};
use crate::engine::codes::{OBJECT_MISSING, OBJECT_REFUSED};
use crate::engine::{Change, Compile, CompileContext, Context, Decision, Step};
use crate::error::Result;
use crate::features::ingress::alb::{self, AlbInventory, CLASS_ANNOTATION};
use crate::features::ingress::codes::{INGRESS_CLASS_MISMATCH, INGRESS_REPLACES_ALB};
use crate::features::ingress::lookup::read_inventory;
use crate::features::ingress::losses::replacement;
use crate::model::finding::{CheckError, Checked, Finding};
use crate::model::object::{FieldPath, Name, Object, Selector};
use crate::support::text::count;

/// Has Ingresses of the AWS Load Balancer Controller name an IngressClass, which it makes if need be.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    namespace: Name,
    /// The one Ingress.
    name: Option<Name>,
    /// The labels of the Ingresses.
    selector: Option<Selector>,
    /// The IngressClass. By default, the one that each Ingress names now.
    class: Option<Name>,
}

struct SetIngressClass {
    selection: IngressSelection,
    class: Option<Name>,
}

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        let selection = IngressSelection::new(cx, self.namespace, self.name, self.selector)?;
        Ok(Box::new(SetIngressClass { selection, class: self.class }))
    }
}

#[async_trait(?Send)]
impl Step for SetIngressClass {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let now = read_inventory(cx.view).await?;
        let chosen = self.selection.among(&now);
        if chosen.is_empty() {
            let remedy = "check the namespace, and the name or the selector";
            return Err(Finding::new(
                OBJECT_MISSING,
                self.selection.subject(),
                "there is no such Ingress",
                remedy,
            )
            .into());
        }
        let mut decision = Decision::done(format!(
            "`ingressClassName` is set on {}",
            count(chosen.len(), "object")
        ));
        let chosen: Vec<(&Object, &str)> = chosen
            .into_iter()
            .map(|ingress| {
                let current = alb::class_name(ingress).or(now.default_class());
                (ingress, self.class.as_deref().or(current).unwrap_or("alb"))
            })
            .collect();
        let mut then = now.clone();
        for &(_, class) in &chosen {
            if then.class_named(class).is_none() {
                then.classes.push(new_class(class).into());
            }
        }
        let after = with_moves(&then, &chosen);
        let mut moves = Vec::new();
        for (ingress, class) in chosen {
            let target = alb::ingresses().reference(ingress);
            decision.claim(
                &target,
                vec![
                    FieldPath::annotation(CLASS_ANNOTATION),
                    FieldPath::of(["spec", "ingressClassName"]),
                ],
            );
            let checked = propose(cx, [&now, &then, &after], ingress, class, &mut decision).await;
            moves.extend(decision.collect_finding(checked)?.flatten());
        }
        // The controller's webhook refuses an Ingress whose class is not there yet.
        for class in &then.classes[now.classes.len()..] {
            let request = Request::new(
                Method::Post,
                &alb::classes().reference(class),
                class.to_value(),
                cx.manager(),
            );
            let change = decision.collect_finding(cx.view.predict(request, None).await)?;
            decision.changes.extend(change);
        }
        if decision.changes.is_empty() {
            decision.changes = moves;
        }
        Ok(decision)
    }
}

fn new_class(name: &str) -> Value {
    let resource = alb::classes();
    json!({
        "apiVersion": resource.api_version(),
        "kind": resource.kind,
        "metadata": {"name": name},
        "spec": {"controller": alb::CONTROLLER},
    })
}

/// Returns the inventory after all the moves, as a group's members share one scheme.
fn with_moves(inventory: &AlbInventory, moves: &[(&Object, &str)]) -> AlbInventory {
    let mut after = inventory.clone();
    for ingress in &mut after.ingresses {
        if let Some(&(chosen, class)) = moves.iter().find(|(chosen, _)| **chosen == *ingress) {
            *ingress = chosen
                .with(&FieldPath::annotation(CLASS_ANNOTATION), None)
                .with(&FieldPath::of(["spec", "ingressClassName"]), Some(json!(class)));
        }
    }
    after
}

/// Proposes one move. `then` is `now` with this step's new classes; `after` also has its moves.
async fn propose(
    cx: &Context<'_>,
    [now, then, after]: [&AlbInventory; 3],
    ingress: &Object,
    class: &str,
    decision: &mut Decision,
) -> Checked<Option<Change>> {
    let target = alb::ingresses().reference(ingress);
    let patch = json!({"metadata": {"annotations": {CLASS_ANNOTATION: null}}, "spec": {"ingressClassName": class}});
    let local = Change::merge(&target, ingress, patch.clone(), cx.manager());
    let moved = local.effects.first().and_then(|effect| effect.after.as_ref()).unwrap_or(ingress);

    // An Ingress whose class has gone missing is still the controller's if it has its finalizer.
    let inventory = if alb::has_finalizer(ingress) { then } else { now };
    let remedy = "leave it out: this step does not move Ingresses between controllers";
    decision.findings.extend(class_finding(inventory, ingress, remedy));
    if let Some(finding) =
        class_finding(then, moved, "choose a `class` of the AWS Load Balancer Controller")
    {
        return Err(finding.into_final().into());
    }
    if let Some(cause) = then.why_barred(moved) {
        let remedy = "label the namespace, or choose another `class`";
        return Err(Finding::new(INGRESS_CLASS_MISMATCH, target, cause, remedy)
            .into_final()
            .into());
    }
    let replacement = replacement([then, after], ingress, moved);
    decision.findings.extend(replacement.as_ref().map(|cause| {
        let remedy = "use a class whose IngressClassParams agree with the Ingress, or have none";
        Finding::new(INGRESS_REPLACES_ALB, &target, cause, remedy)
    }));

    let is_due = now.class_named(class).is_some();
    if !is_due || ingress.content() == moved.content() {
        return Ok(None);
    }
    let change = match cx.view.propose_merge(&target, ingress, patch, cx.manager()).await {
        Err(CheckError::Finding(refusal))
            if refusal.code == OBJECT_REFUSED
                && cx.view.is_foreseen(&alb::classes().named(None, class)) =>
        {
            Some(Change {
                unverified: Some(format!("the IngressClass `{class}` is still to come")),
                ..local.clone()
            })
        }
        proposed => proposed?,
    };
    Ok(change.map(|mut change| {
        let [old, new] = [now.params_of(ingress), then.params_of(moved)]
            .map(|params| params.map(|params| alb::class_params().reference(params)));
        change.reason = match (old, new) {
            (Some(old), Some(new)) if old != new => {
                Some(format!("from now on {new} overrides its annotations, in place of {old}"))
            }
            (_, Some(new)) => Some(format!("from now on {new} overrides its annotations")),
            (Some(old), None) => Some(format!("it loses every setting of {old}")),
            (None, None) => None,
        };
        change
    }))
}
