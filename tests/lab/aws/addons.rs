//! A stand-in for EKS add-ons. Each change takes a while, and reads show it later still.

mod objects;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{ACCOUNT, Account, CLUSTER, Call, REGION, Reply, Service};
use crate::lab::Cluster;
use objects::Applier;

/// The version that is offered at first. A newer one is the default.
pub const VERSION: &str = "v1.0.0-eksbuild.1";
const NEWEST: &str = "v9.0.0-eksbuild.1";

#[derive(Clone)]
pub struct Addons {
    state: Arc<Mutex<State>>,
    applier: Applier,
}

#[derive(Default)]
pub struct State {
    /// How long a change takes, and how long reads then go on showing the state before it.
    pub pace: Duration,
    pub lag: Duration,
    pub versions: Vec<&'static str>,
    /// Why changes fail, if they are to.
    pub failure: Option<&'static str>,
    /// Whether `preserve` lets associations go, against what the user guide says.
    pub drops_associations: bool,
    /// By their ids.
    pub associations: BTreeMap<String, Value>,
    manifests: BTreeMap<String, Vec<Value>>,
    /// Each state that an add-on has had, and since when. It is null while there is none.
    histories: BTreeMap<String, Vec<(Instant, Value)>>,
    ids: usize,
}

type Refusal = (u16, &'static str, String);

fn invalid(message: &str) -> Refusal {
    (400, "InvalidParameterException", message.to_owned())
}

fn in_use(message: &str) -> Refusal {
    (409, "ResourceInUseException", message.to_owned())
}

fn missing(name: &str) -> Refusal {
    (404, "ResourceNotFoundException", format!("No {name} found in cluster: {CLUSTER}"))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Addons {
    pub fn on(cluster: &Cluster) -> Self {
        let state = State {
            pace: Duration::from_millis(300),
            lag: Duration::from_millis(300),
            versions: vec![NEWEST, VERSION],
            ..State::default()
        };
        Self { state: Arc::new(state.into()), applier: Applier::on(cluster) }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Lets add-ons of this name be created. Every version has the same objects.
    pub fn offer(&self, name: &str, manifest: &str) {
        self.lock().manifests.insert(name.into(), serde_saphyr::from_multiple(manifest).unwrap());
    }

    /// Creates an add-on from the fields of a request, as if long ago.
    pub fn install(&self, mut fields: Value) {
        fields["addonVersion"] = VERSION.into();
        let name = text(&fields["addonName"]).to_owned();
        self.lock().create(fields).unwrap();
        self.finish(&name, "OVERWRITE");
        let mut state = self.lock();
        assert_eq!(state.now(&name)["status"], "ACTIVE", "{}", state.now(&name));
        let history = state.histories.get_mut(&name).unwrap();
        history.drain(..history.len() - 1);
    }

    /// Ends the change that an add-on is in, after a while.
    fn finish_later(&self, name: &str, mode: &str) {
        let (addons, name, mode) = (self.clone(), name.to_owned(), mode.to_owned());
        std::thread::spawn(move || {
            let pace = addons.lock().pace;
            std::thread::sleep(pace);
            addons.finish(&name, &mode);
        });
    }

    /// `mode` is a value of `resolveConflicts`, or for a deletion of `preserve`.
    fn finish(&self, name: &str, mode: &str) {
        let (addon, manifest, failure) = {
            let state = self.lock();
            (state.now(name), state.manifests[name].clone(), state.failure)
        };
        let status = text(&addon["status"]);
        let result = match (failure, status) {
            (Some(why), _) => Err(("InternalFailure", why.to_owned())),
            (None, "DELETING") if mode == "true" => Ok(()),
            (None, "DELETING") => self.applier.delete(&manifest),
            (None, "CREATING") if mode == "PRESERVE" => {
                self.applier.apply(manifest, &addon, "NONE")
            }
            (None, _) => self.applier.apply(manifest, &addon, mode),
        };
        let mut state = self.lock();
        match result {
            Err((code, message)) => {
                let issues = json!([{"code": code, "message": message}]);
                state.set_status(name, &status.replace("ING", "E_FAILED"), &issues);
            }
            Ok(()) if status == "DELETING" => {
                let keeps = mode == "true" && !state.drops_associations;
                state.associations.retain(|_, it| keeps || it["ownerArn"] != addon["addonArn"]);
                state.record(name, Value::Null);
            }
            Ok(()) => state.set_status(name, "ACTIVE", &json!([])),
        }
    }
}

impl Service for Addons {
    fn objects(&self) -> Vec<(String, Value)> {
        let state = self.lock();
        let only = |object: &Value, fields: &[&str]| -> Value {
            fields.iter().map(|field| (*field, object[field].clone())).collect()
        };
        let settings =
            ["addonVersion", "serviceAccountRoleArn", "configurationValues", "tags", "status"];
        let addons = state.histories.keys().map(|name| (name, state.now(name)));
        let addons = addons.filter(|(_, addon)| !addon.is_null()).map(|(name, addon)| {
            (format!("addon/{name}"), json!({"spec": only(&addon, &settings)}))
        });
        let associations = (state.associations.values()).map(|it| {
            (format!("podidentity/{}", text(&it["serviceAccount"])), only(it, &["roleArn"]))
        });
        addons.chain(associations).collect()
    }

    fn answer(&self, _: &Account, call: &Call) -> Option<Reply> {
        let route = call.route("eks");
        let mut state = self.lock();
        let body = call.json();
        let begun = |result: Result<Value, Refusal>, name: &str, mode: &str| {
            result.inspect(|_| self.finish_later(name, mode))
        };
        let mode = body["resolveConflicts"].as_str().unwrap_or("NONE");
        let result = match route[..] {
            ["GET", "addons", "supported-versions"] => Ok(state.offers(call.field("addonName"))),
            [method, "clusters", CLUSTER, ref rest @ ..] => match (method, rest) {
                ("GET", ["addons"]) => Ok(state.page(call.field("nextToken"))),
                ("GET", ["addons", name]) => match state.shown(name, state.lag) {
                    Value::Null => Err(missing(name)),
                    addon => Ok(json!({"addon": addon})),
                },
                ("POST", ["addons"]) => {
                    begun(state.create(body.clone()), text(&body["addonName"]), mode)
                }
                ("POST", ["addons", name, "update"]) => {
                    begun(state.update(name, &body), name, mode)
                }
                ("DELETE", ["addons", name]) => {
                    let deleted = state.begin(name, "DELETING");
                    begun(deleted.map(|it| json!({"addon": it})), name, call.field("preserve"))
                }
                ("GET", ["pod-identity-associations"]) => {
                    let found =
                        state.association(call.field("namespace"), call.field("serviceAccount"));
                    let summary = found.map(|it| json!({"associationId": it["associationId"]}));
                    Ok(json!({"associations": Vec::from_iter(summary)}))
                }
                ("GET", ["pod-identity-associations", id]) => state
                    .associations
                    .get(*id)
                    .map(|it| json!({"association": it}))
                    .ok_or(missing(id)),
                _ => return None,
            },
            _ => return None,
        };
        Some(match result {
            Ok(body) => Reply::json(&body),
            Err((status, code, message)) => call.refuse(status, code, &message),
        })
    }
}

impl State {
    /// The add-on as it really is, or null.
    pub fn now(&self, name: &str) -> Value {
        self.shown(name, Duration::ZERO)
    }

    fn shown(&self, name: &str, lag: Duration) -> Value {
        let history = self.histories.get(name).map_or(&[][..], Vec::as_slice);
        let shown = history.iter().rfind(|(since, _)| since.elapsed() >= lag).or(history.first());
        shown.map(|(_, addon)| addon.clone()).unwrap_or_default()
    }

    fn record(&mut self, name: &str, addon: Value) {
        self.histories.entry(name.into()).or_default().push((Instant::now(), addon));
    }

    pub fn set_status(&mut self, name: &str, status: &str, issues: &Value) {
        self.change(name, self.now(name), status, issues);
    }

    /// Adds a tag unchecked, as AWS's own services do.
    pub fn tag(&mut self, name: &str, key: &str) {
        let (_, addon) = self.histories.get_mut(name).unwrap().last_mut().unwrap();
        addon["tags"][key] = "yes".into();
    }

    fn change(&mut self, name: &str, mut addon: Value, status: &str, issues: &Value) {
        addon["status"] = status.into();
        addon["health"] = json!({"issues": issues});
        addon["modifiedAt"] = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64().into();
        self.record(name, addon);
    }

    /// Pages are short, and a listing lags even more than a description.
    fn page(&self, token: &str) -> Value {
        let is_listed = |name: &&String| !self.shown(name, 2 * self.lag).is_null();
        let next = self.histories.keys().filter(is_listed).find(|name| name.as_str() > token);
        json!({"addons": Vec::from_iter(next), "nextToken": next})
    }

    fn offers(&self, name: &str) -> Value {
        let versions = Value::from_iter(self.versions.iter().map(|it| json!({"addonVersion": it})));
        let offer =
            self.manifests.get(name).map(|_| json!({"addonName": name, "addonVersions": versions}));
        json!({"addons": Vec::from_iter(offer)})
    }

    fn association(&self, namespace: &str, account: &str) -> Option<&Value> {
        let mut all = self.associations.values();
        all.find(|it| it["namespace"] == namespace && it["serviceAccount"] == account)
    }

    fn arn(&mut self, kind: &str, prefix: &str) -> String {
        self.ids += 1;
        format!("arn:aws:eks:{REGION}:{ACCOUNT}:{kind}/{CLUSTER}/{prefix}{}", self.ids)
    }

    fn create(&mut self, fields: Value) -> Result<Value, Refusal> {
        let name = text(&fields["addonName"]);
        let version = fields["addonVersion"].as_str().unwrap_or(NEWEST);
        let namespace = fields["namespaceConfig"]["namespace"].as_str().unwrap_or("kube-system");
        let asked = fields["podIdentityAssociations"].as_array().cloned().unwrap_or_default();
        let mut tags = fields["tags"].as_object().into_iter().flatten();
        if !self.now(name).is_null() {
            return Err(in_use("Addon already exists."));
        } else if !self.manifests.contains_key(name) || !self.versions.contains(&version) {
            return Err(invalid("Addon version specified is not supported"));
        } else if tags.any(|(key, _)| key.starts_with("aws:")) {
            return Err(invalid("Tag keys may not start with aws:"));
        } else if asked
            .iter()
            .any(|it| self.association(namespace, text(&it["serviceAccount"])).is_some())
        {
            return Err(in_use("Association already exists"));
        }
        let arn = self.arn("addon", &format!("{name}/"));
        let mut owned = Vec::new();
        for mut association in asked {
            let own = self.arn("podidentityassociation", "a-");
            let id = own.rsplit('/').next().unwrap().to_owned();
            let more = json!({"associationId": id, "namespace": namespace, "ownerArn": arn});
            json_patch::merge(&mut association, &more);
            self.associations.insert(id, association);
            owned.push(own);
        }
        let mut addon = fields.clone();
        let more = json!({
            "addonArn": arn,
            "addonVersion": version,
            "namespaceConfig": {"namespace": namespace},
            "podIdentityAssociations": owned,
            "resolveConflicts": null,
            "clientRequestToken": null,
        });
        json_patch::merge(&mut addon, &more);
        self.record(name, Value::Null);
        self.change(name, addon, "CREATING", &json!([]));
        Ok(json!({"addon": self.now(name)}))
    }

    /// What a request leaves out is reset.
    fn update(&mut self, name: &str, fields: &Value) -> Result<Value, Refusal> {
        let mut addon = self.begin(name, "UPDATING")?;
        for field in ["addonVersion", "serviceAccountRoleArn", "configurationValues"] {
            addon[field] = fields[field].clone();
        }
        self.record(name, addon);
        Ok(json!({"update": {"id": "addon-update", "status": "InProgress", "type": "AddonUpdate"}}))
    }

    fn begin(&mut self, name: &str, status: &str) -> Result<Value, Refusal> {
        match text(&self.now(name)["status"]) {
            "" => return Err(missing(name)),
            now if now.ends_with("ING") || (now == "DELETE_FAILED" && status != "DELETING") => {
                let message =
                    format!("Addon {name} cannot be changed as it is currently in {now} state");
                return Err(in_use(&message));
            }
            _ => self.set_status(name, status, &json!([])),
        }
        Ok(self.now(name))
    }
}
