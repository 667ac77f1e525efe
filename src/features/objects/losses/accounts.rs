//! A ServiceAccount's token Secrets, which are tied to it by annotation and not as dependents.

use serde_json::Value;

use crate::engine::{Effect, Scene, View};
use crate::error::Result;
use crate::features::objects::codes::TOKEN_RENEWED;
use crate::model::finding::Finding;
use crate::model::object::secret::{TOKEN_ACCOUNT, token_account};
use crate::model::object::{FieldPath, Object, ObjectRef, Resource};

const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

pub async fn tokens_deleted(scene: &Scene<'_>, account: &Object) -> Result<Vec<Effect>> {
    let survey = scene.survey(account.namespace()).await?;
    let names_it = |(target, secret): &&(ObjectRef, Object)| {
        target.resource == Resource::secrets()
            && secret.annotation(TOKEN_ACCOUNT) == Some(account.name())
    };
    let mut effects = Vec::new();
    for (target, _) in survey.objects().filter(names_it) {
        let token = scene.view.get(target).await?.filter(|it| token_account(it).is_some());
        effects.extend(token.map(|token| Effect::new(target, Some(token), None, "")));
    }
    Ok(effects)
}

/// Lets Kubernetes issue a new token if the saved Secret's account has been made again. It would
/// delete a Secret that still names the old account.
pub async fn renew_token(
    view: &View,
    target: &ObjectRef,
    saved: &Object,
    content: &mut Value,
) -> Result<Option<Finding>> {
    let (Some(account), Some(uid)) = (token_account(saved), saved.annotation(ACCOUNT_UID)) else {
        return Ok(None);
    };
    if view.get(&account).await?.is_some_and(|live| live.uid() == uid) {
        return Ok(None);
    }
    FieldPath::annotation(ACCOUNT_UID).set(content, None);
    FieldPath::of(["data", "token"]).set(content, None);
    let cause =
        format!("{account} is a new object, so the old token is void and a new one is issued");
    Ok(Some(Finding::new(
        TOKEN_RENEWED,
        target,
        cause,
        "give the new token to whoever used the old one",
    )))
}

pub fn loss(effect: &Effect, before: &Object) -> Option<String> {
    let after = effect.after.as_ref().filter(|_| token_account(before).is_some())?;
    let names_another = |key: &&str| {
        after
            .annotation(key)
            .is_some_and(|new| before.annotation(key).is_some_and(|old| old != new))
    };
    [TOKEN_ACCOUNT, ACCOUNT_UID]
        .iter()
        .any(names_another)
        .then(|| "Kubernetes deletes a token Secret that names another account".to_owned())
}
