//! The changes after which the controller deletes or replaces an Ingress's load balancer.

use super::alb::{self, AlbInventory, Class, Controller, frontend};
use super::steps::teardown::Footprint;
use crate::engine::{Effect, Scene};
use crate::error::Result;
use crate::model::object::{Object, Resource};
use crate::support::text::some_of;

/// Registered targets come back with their binding.
const BINDING_FINALIZER: &str = "elbv2.k8s.aws/resources";

pub fn knows_finalizer(name: &str) -> bool {
    alb::is_finalizer(name) || name == BINDING_FINALIZER
}

pub async fn loss(scene: &Scene<'_>, effect: &Effect) -> Result<Option<String>> {
    let Some(before) = effect.before.as_ref().filter(|object| !object.is_terminating()) else {
        return Ok(None);
    };
    let is_ingress = effect.target.resource == alb::ingresses();
    let Some(after) = &effect.after else {
        if !is_ingress || !alb::has_finalizer(before) {
            return Ok(None);
        }
        let [now, then] = inventories(scene).await?;
        return Ok(of_deletion(&then, before).or_else(|| of_frontend([&now, &then], &[before])));
    };
    if !may_move_ingresses(effect, before, after) {
        return Ok(None);
    }
    if is_ingress && !alb::has_finalizer(before) {
        let cause = "EKS Auto Mode gives it another load balancer and another address";
        return Ok(alb::is_auto_mode(before).then(|| cause.to_owned()));
    }
    let [now, then] = inventories(scene).await?;
    if is_ingress {
        return Ok(move_of([&now, &then], before, after));
    }
    let held = now.ingresses.iter().filter(|it| alb::has_finalizer(it) && !it.is_terminating());
    let moved: Vec<_> = held.filter(|it| move_of([&now, &then], it, it).is_some()).collect();
    let names = some_of(moved.iter().map(|ingress| alb::ingresses().reference(ingress)), 8);
    Ok((!moved.is_empty())
        .then(|| format!("it takes the load balancer and the address of {names}")))
}

/// Whether an update touches anything that decides an Ingress's controller, group, scheme or frontend NLB.
fn may_move_ingresses(effect: &Effect, before: &Object, after: &Object) -> bool {
    let resource = &effect.target.resource;
    let differs = |field| before.pointer(field) != after.pointer(field);
    if *resource == alb::ingresses() {
        differs("/spec/ingressClassName")
            || before.annotation(alb::CLASS_ANNOTATION) != after.annotation(alb::CLASS_ANNOTATION)
            || ["group.name", "scheme"]
                .iter()
                .chain(&frontend::SETTINGS)
                .any(|it| alb::setting(before, it) != alb::setting(after, it))
    } else if *resource == alb::class_params() {
        differs("/spec/group") || differs("/spec/scheme")
    } else if *resource == alb::classes() {
        differs("/spec/parameters") || alb::is_default(before) != alb::is_default(after)
    } else if *resource == Controller::resource()
        && let (Some(old), Some(new)) =
            (Controller::recognise(before), Controller::recognise(after))
    {
        old.class() != new.class() || old.default_scheme() != new.default_scheme()
    } else {
        false
    }
}

/// Returns the cluster before and after the changes.
async fn inventories(scene: &Scene<'_>) -> Result<[AlbInventory; 2]> {
    let both = async |resource| -> Result<_> {
        let now = scene.list(&resource, None).await?;
        Ok((now.to_vec(), scene.after(&resource, &now)))
    };
    let deployments = both(Controller::resource()).await?;
    let ingresses = both(alb::ingresses()).await?;
    let classes = both(alb::classes()).await?;
    let has_params =
        classes.0.iter().chain(&classes.1).any(|it| it["spec"]["parameters"].is_object());
    let params = if has_params { both(alb::class_params()).await? } else { Default::default() };
    let selects = params.0.iter().chain(&params.1).any(|it| alb::namespace_selector(it).is_some());
    let namespaces = if selects { both(Resource::namespaces()).await? } else { Default::default() };
    Ok([
        AlbInventory::new(&deployments.0, classes.0, params.0, namespaces.0, ingresses.0),
        AlbInventory::new(&deployments.1, classes.1, params.1, namespaces.1, ingresses.1),
    ])
}

fn move_of([now, then]: [&AlbInventory; 2], ingress: &Object, moved: &Object) -> Option<String> {
    match (now.class_of(ingress), then.class_of(moved)) {
        (Class::Served(_) | Class::Invalid(_), Class::Foreign(cause)) => {
            Some(format!("it loses its load balancer and its address, as {cause}"))
        }
        _ => replacement([now, then], ingress, moved)
            .or_else(|| of_frontend([now, then], &[ingress, moved])),
    }
}

/// Says how a group that keeps its ALB loses its frontend NLB, if this Ingress has a say in that.
/// `states` are the Ingress before the change and, unless it is deleted, after it.
fn of_frontend([now, then]: [&AlbInventory; 2], states: &[&Object]) -> Option<String> {
    let has_a_say =
        |state: &&Object| frontend::SETTINGS.iter().any(|it| alb::setting(state, it).is_some());
    let ingress = states.first().filter(|_| states.iter().any(has_a_say))?;
    let how = alb::finalizer_groups(ingress).iter().find_map(|group| {
        match (frontend::scheme(now, group)?, frontend::scheme(then, group)) {
            (_, None) => Some("deleted, as no Ingress asks for it any more".to_owned()),
            (old, Some(new)) => (old != new)
                .then(|| format!("replaced, as its scheme changes from `{old}` to `{new}`")),
        }
    })?;
    Some(format!("its frontend NLB is {how}; {}", lost_names(frontend::address(ingress))))
}

fn lost_names<'a>(addresses: impl IntoIterator<Item = &'a str>) -> String {
    match Vec::from_iter(addresses)[..] {
        [] => "the DNS name cannot be had again".to_owned(),
        [only] => format!("the DNS name, {only}, cannot be had again"),
        ref all => format!("the DNS names, {}, cannot be had again", all.join(" and ")),
    }
}

/// Describes how a change would give the Ingress another load balancer, if it would.
pub fn replacement(
    [now, then]: [&AlbInventory; 2],
    ingress: &Object,
    moved: &Object,
) -> Option<String> {
    let old = alb::finalizer_groups(ingress).pop().or_else(|| now.group_of(ingress))?;
    let new = then.group_of(moved)?;
    let schemes = [now.scheme_of(ingress), then.scheme_of(moved)];
    let (what, [old, new]) =
        if old == new { ("scheme", schemes) } else { ("group", [&*old, &*new]) };
    (old != new).then(|| format!("its {what} would change from `{old}` to `{new}`, which gives it another load balancer and another address"))
}

/// Says what AWS loses with an Ingress. A teardown has looked that up, and saved it in the copy.
fn of_deletion(remaining: &AlbInventory, ingress: &Object) -> Option<String> {
    let recorded = Footprint::recorded(ingress);
    let address = alb::address(ingress);
    let loss = |group: String| {
        let footprint = recorded.iter().find(|it| it.group == group && it.parts.is_some());
        let has_none =
            footprint.is_some_and(|it| it.balancers().next().is_none()) && address.is_none();
        if has_none || !remaining.members(&group).is_empty() {
            return None;
        }
        let what = match footprint.map(|it| it.to_delete(&[])).unwrap_or_default() {
            parts if parts.is_empty() => format!("the load balancer of {group}"),
            parts => some_of(parts, 12),
        };
        let names = lost_names(alb::addresses(ingress));
        let others = remaining.non_member_warning(&group).unwrap_or_default();
        Some(format!("AWS loses {what}; {names}{others}"))
    };
    alb::finalizer_groups(ingress).into_iter().find_map(loss)
}
