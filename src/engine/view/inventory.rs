//! Reads the metadata of every object in a namespace or in the cluster, as it is now.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use super::View;
use crate::clients::k8s::{self, PAGE_SIZE, Query, Right, RightsLog};
use crate::error::{ErrorKind, Result};
use crate::model::object::{Object, ObjectRef, Resource, Selector, text};

/// From this many namespaces on, the kinds that have few objects are listed once for all of them.
const MANY_NAMESPACES: usize = 3;

pub type Found = (ObjectRef, Object);

/// Objects, with an index of whom they depend on.
#[derive(Default)]
pub(super) struct Indexed {
    pub objects: Vec<Found>,
    /// The positions of each owner's dependents, by its UID.
    dependents: HashMap<String, Vec<usize>>,
}

impl Indexed {
    pub fn new(objects: Vec<Found>) -> Self {
        let mut dependents: HashMap<_, Vec<_>> = HashMap::new();
        for (at, (_, object)) in objects.iter().enumerate() {
            for owner in object.owner_references() {
                dependents.entry(text(&owner["uid"]).to_owned()).or_default().push(at);
            }
        }
        Self { objects, dependents }
    }

    pub fn dependents_of(&self, uid: &str) -> impl Iterator<Item = &Found> + use<'_> {
        self.dependents.get(uid).into_iter().flatten().map(|&at| &self.objects[at])
    }
}

pub(super) struct Inventory {
    pub found: Indexed,
    /// The kinds and API groups that could not be listed.
    pub unchecked: Vec<String>,
    overview: Rc<Overview>,
    /// The rights that its own listings have used, each with whether it was refused.
    rights: BTreeMap<Right, bool>,
}

/// The cluster's kinds, and the objects of those that have been listed for all namespaces at once.
pub(super) struct Overview {
    kinds: Vec<Resource>,
    broken: Vec<String>,
    /// The objects of each such kind, by namespace.
    listed: HashMap<Resource, HashMap<String, Vec<Object>>>,
}

impl Overview {
    fn kinds_in(&self, namespace: Option<&str>) -> impl Iterator<Item = &Resource> {
        let is_cluster = namespace.is_none();
        self.kinds.iter().filter(move |resource| resource.namespaced || is_cluster)
    }
}

pub(super) fn is_surveyed(resource: &Resource) -> bool {
    resource.is_in_cluster() && resource.kind != "Event"
}

impl View {
    /// Returns an inventory that another step may have read a moment ago.
    pub(super) async fn shared_inventory(&self, namespace: Option<&str>) -> Result<Rc<Inventory>> {
        let shared = &self.shared;
        shared.namespaces.borrow_mut().extend(namespace.map(str::to_owned));
        let mut overview = None;
        if namespace.is_some() && shared.namespaces.borrow().len() >= MANY_NAMESPACES {
            let recent = shared.overview.borrow().clone();
            let read = async {
                // An inventory must not outlast the overview that it was made from.
                shared.inventories.take();
                self.overview().await
            };
            overview = Some(recent.or_read(read).await?);
        }
        let read = async {
            let overview = match overview {
                Some(overview) => overview,
                None => Rc::new(self.kinds().await?),
            };
            Ok(self.inventory_within(overview, namespace, None).await)
        };
        let key = namespace.map(str::to_owned);
        let recent = shared.inventories.borrow_mut().entry(key).or_default().clone();
        recent.or_read(read).await
    }

    pub(super) async fn inventory(
        &self,
        namespace: Option<&str>,
        labels: Option<&Selector>,
    ) -> Result<Inventory> {
        Ok(self.inventory_within(Rc::new(self.kinds().await?), namespace, labels).await)
    }

    /// Notes the rights that this view's step would have used to make an inventory by itself.
    pub(super) fn log_rights_to(&self, inventory: &Inventory, namespace: Option<&str>) {
        let Some(log) = &self.rights_log else { return };
        for resource in inventory.overview.kinds_in(namespace) {
            let right = Right::on_all("list", resource, namespace);
            let is_refused = inventory.rights.get(&right) == Some(&true);
            log.add(vec![right], is_refused);
        }
    }

    /// Reads the catalog again, since objects of a missed kind would be lost silently.
    async fn kinds(&self) -> Result<Overview> {
        let catalog = self.reader.catalog(&|_| false).await?;
        let mut seen = HashSet::new();
        let stored = catalog.served.iter().filter(|served| served.stored).map(|it| &it.resource);
        let kinds = stored.filter(|resource| is_surveyed(resource) && seen.insert(*resource));
        // A metrics API only shows figures, so no object is missed while it is down.
        let broken = catalog.broken.iter().filter(|version| !version.contains("metrics.k8s.io/"));
        Ok(Overview {
            kinds: kinds.cloned().collect(),
            broken: broken.cloned().collect(),
            listed: HashMap::new(),
        })
    }

    /// Lists across namespaces each kind that may be, and that fits on one page.
    async fn overview(&self) -> Result<Overview> {
        let mut overview = self.kinds().await?;
        let reader = self.reader.logging_rights(&RightsLog::default());
        // No one expects a plan to read the Secrets of namespaces that it does not name.
        let kinds = overview.kinds.iter().filter(|it| it.namespaced && **it != Resource::secrets());
        let list = async |resource: &Resource| {
            let query = Query::new(resource, None).metadata_only();
            let page =
                reader.first(&query, PAGE_SIZE).await.ok().filter(|it| it.next.is_empty())?;
            let mut by_namespace: HashMap<_, Vec<_>> = HashMap::new();
            for object in page.objects {
                by_namespace.entry(object.namespace()?.to_owned()).or_default().push(object);
            }
            Some((resource.clone(), by_namespace))
        };
        overview.listed =
            k8s::each(Vec::from_iter(kinds), list).await.into_iter().flatten().collect();
        Ok(overview)
    }

    async fn inventory_within(
        &self,
        overview: Rc<Overview>,
        namespace: Option<&str>,
        labels: Option<&Selector>,
    ) -> Inventory {
        let log = RightsLog::default();
        let view = self.clone().logging_rights(&log);
        let list = async |resource: &&Resource| match overview.listed.get(resource).zip(namespace) {
            Some((listed, namespace)) => Ok(listed.get(namespace).cloned().unwrap_or_default()),
            None => {
                let query = Query::new(resource, namespace).selecting(labels.cloned());
                view.fold(&query.metadata_only(), Vec::push).await
            }
        };
        let kinds = Vec::from_iter(overview.kinds_in(namespace));
        let mut objects = Vec::new();
        let mut unchecked = overview.broken.clone();
        for (resource, listed) in kinds.iter().zip(k8s::each(&kinds, list).await) {
            match listed {
                Ok(listed) => {
                    objects.extend(listed.into_iter().map(|it| (resource.reference(&it), it)))
                }
                Err(error) if error.kind == ErrorKind::NotFound => {}
                Err(_) => unchecked.push(resource.to_string()),
            }
        }
        Inventory { found: Indexed::new(objects), unchecked, overview, rights: log.take() }
    }
}
