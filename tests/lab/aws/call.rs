//! Requests and replies in AWS's two styles: REST with JSON, and forms with XML.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use super::REGION;

#[derive(Clone)]
pub struct Call {
    pub head: http::request::Parts,
    pub body: String,
    /// The name that it is signed for: `eks`, `iam`, `autoscaling`.
    pub service: String,
    /// The form's fields, and the query's.
    pub fields: BTreeMap<String, String>,
    /// The method, and the decoded parts of the path.
    route: Vec<String>,
}

pub struct Reply {
    pub status: u16,
    pub content_type: String,
    pub body: String,
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Call {
    /// `None` if the request is not signed for AWS.
    pub fn read(head: &http::request::Parts, body: &[u8]) -> Option<Self> {
        let signature = head.headers.get("authorization")?.to_str().ok()?.strip_prefix("AWS4")?;
        let body = String::from_utf8_lossy(body).into_owned();
        let form = Some(body.as_str()).filter(|body| body.starts_with("Action="));
        let pairs = form.into_iter().chain(head.uri.query()).flat_map(|pairs| pairs.split('&'));
        let fields = pairs
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (decode(name), decode(value)));
        let path = head.uri.path().split('/').skip(1).map(decode);
        Some(Self {
            service: signature.split('/').nth(3)?.to_owned(),
            fields: fields.collect(),
            route: [head.method.to_string()].into_iter().chain(path).collect(),
            head: head.clone(),
            body,
        })
    }

    pub(super) fn query(service: &str, action: &str, fields: &[(&str, &str)]) -> Self {
        let version = match service {
            "iam" => "2010-05-08",
            "ec2" => "2016-11-15",
            _ => "2015-12-01",
        };
        let mut body = format!("Action={action}&Version={version}");
        for (name, value) in fields {
            body += &format!("&{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
        }
        let scope = format!("AKIALAB/20260101/{REGION}/{service}/aws4_request");
        let request = http::Request::post("/")
            .header("content-type", "application/x-www-form-urlencoded")
            .header(
                "authorization",
                format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"),
            );
        Self::read(&request.body(()).unwrap().into_parts().0, body.as_bytes()).unwrap()
    }

    /// `["GET", "clusters", "lab"]`, or nothing if the call is for another service.
    pub fn route(&self, service: &str) -> Vec<&str> {
        self.route.iter().filter(|_| self.service == service).map(String::as_str).collect()
    }

    /// The operation's name, unless it is a REST call.
    pub fn action(&self) -> &str {
        let target = self.head.headers.get("x-amz-target").and_then(|target| target.to_str().ok());
        target.and_then(|target| target.rsplit('.').next()).unwrap_or(self.field("Action"))
    }

    pub fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn is_write(&self) -> bool {
        self.head.method != "GET"
            && !["Describe", "List", "Get", "Simulate"]
                .iter()
                .any(|verb| self.action().starts_with(verb))
    }

    pub fn is_creation(&self) -> bool {
        self.action().starts_with("Create")
            || matches!(
                self.route("eks")[..],
                ["POST", .., "node-groups" | "access-entries" | "access-policies" | "addons"]
            )
    }

    /// The reply to a form.
    pub fn result(&self, xml: &str) -> Reply {
        let action = self.action();
        let body =
            format!("<{action}Response><{action}Result>{xml}</{action}Result></{action}Response>");
        Reply { status: 200, content_type: "text/xml".to_owned(), body }
    }

    pub fn refuse(&self, status: u16, code: &str, message: &str) -> Reply {
        if self.field("Action").is_empty() && self.service != "s3" {
            return Reply { status, ..Reply::json(&json!({"__type": code, "message": message})) };
        }
        let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
        let body = match &*self.service {
            "s3" => error,
            "ec2" => format!("<Response><Errors>{error}</Errors></Response>"),
            _ => format!("<ErrorResponse>{error}</ErrorResponse>"),
        };
        Reply { status, content_type: "text/xml".to_owned(), body }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.action() {
            "" => write!(f, "{} {}", self.service, self.route.join("/")),
            action => write!(f, "{} {action}", self.service),
        }
    }
}

impl Reply {
    pub fn json(body: &Value) -> Self {
        Self { status: 200, content_type: "application/json".to_owned(), body: body.to_string() }
    }

    pub fn into_response(self) -> http::Response<kube::client::Body> {
        crate::lab::http::reply(self.status, &self.content_type, self.body.as_bytes())
    }
}

/// The text of each element of this name.
pub fn xml_values(xml: &str, name: &str) -> Vec<String> {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    xml.split(&open)
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(&close)?.0.to_owned()))
        .collect()
}
