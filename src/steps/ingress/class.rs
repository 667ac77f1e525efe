//! `ingressClass`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::steps::{Compile, Site, Step};

#[derive(Deserialize, JsonSchema)]
pub struct Spec {}

impl Compile for Spec {
    fn compile(self, site: &Site<'_>) -> Result<Box<dyn Step>> {
        Err(site.error("", "this kind is not built yet", "leave the step out"))
    }
}
