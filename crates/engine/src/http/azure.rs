//! Azure OpenAI's URLs, which differ from OpenAI's.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Address;

/// Microsoft runs every server under these.
const DOMAINS: [&str; 10] = [
    "openai.azure.com",
    "openai.azure.us",
    "openai.azure.cn",
    "cognitiveservices.azure.com",
    "cognitiveservices.azure.us",
    "cognitiveservices.azure.cn",
    "services.ai.azure.com",
    "services.ai.azure.us",
    "services.ai.azure.cn",
    "api.cognitive.microsoft.com",
];
const DEPLOYMENTS: &str = "/openai/deployments/";
/// The endpoints that each deployment has. The others, such as `responses`, are the resource's.
const DEPLOYMENT_ENDPOINTS: [&str; 3] = ["chat/completions", "completions", "embeddings"];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

impl Address {
    /// Whether this is Azure, or a gateway with its API. `/openai/v1` is no sign: Groq has it too.
    pub fn is_azure(&self) -> bool {
        self.is_azure_host() || self.deployment().is_some() || self.api_version().is_some()
    }

    pub fn is_azure_host(&self) -> bool {
        DOMAINS.iter().any(|domain| self.is_in_domain(domain))
    }

    /// Whether its list of models is Azure's catalogue, which does not say what is deployed.
    pub(crate) fn lists_catalogue(&self) -> bool {
        self.is_azure_host() || self.deployment().is_some()
    }

    pub fn api_version(&self) -> Option<&str> {
        let mut pairs = self.query.trim_start_matches('?').split('&');
        pairs.find_map(|pair| pair.strip_prefix("api-version="))
    }

    /// The deployment that the path names.
    pub fn deployment(&self) -> Option<String> {
        let (_, name) = self.split_at_deployment()?;
        Some(percent_decode_str(name).decode_utf8_lossy().into())
    }

    /// What comes before `/openai/deployments/`, and the name after it.
    fn split_at_deployment(&self) -> Option<(&str, &str)> {
        let (prefix, rest) = self.path.split_once(DEPLOYMENTS)?;
        Some((prefix, rest.split('/').next()?))
    }

    /// The path of an OpenAI endpoint, where Azure has it elsewhere than OpenAI does.
    pub(super) fn azure_path(&self, endpoint: &str, model: Option<&str>) -> Option<String> {
        let is_of_deployment = DEPLOYMENT_ENDPOINTS.contains(&endpoint);
        if let Some((prefix, name)) = self.split_at_deployment() {
            if self.path.ends_with(&format!("/{endpoint}")) {
                return Some(self.path.clone());
            }
            return Some(if is_of_deployment {
                format!("{prefix}{DEPLOYMENTS}{name}/{endpoint}")
            } else {
                format!("{prefix}/openai/{endpoint}")
            });
        }
        let is_resource = self.path == "/openai" || (self.path.is_empty() && self.is_azure_host());
        if !is_resource {
            return None;
        }
        // The versions before `v1` are dates.
        let is_dated = self.api_version().is_some_and(|version| version.starts_with("20"));
        Some(match model {
            _ if !is_dated => format!("/openai/v1/{endpoint}"),
            Some(model) if is_of_deployment => {
                format!("{DEPLOYMENTS}{}/{endpoint}", utf8_percent_encode(model, ESCAPED))
            }
            _ => format!("/openai/{endpoint}"),
        })
    }
}

#[test]
fn each_form_of_azure_url_leads_to_its_endpoints() {
    use tokentime_record::Api;
    let v1 = ["/openai/v1/chat/completions", "/openai/v1/responses", "/openai/v1/models"];
    let dated = ["/openai/deployments/d/chat/completions", "/openai/responses", "/openai/models"];
    for (path, want) in [
        ("", v1),
        ("/openai", v1),
        ("/openai/v1/", v1),
        ("/openai/v1/responses?api-version=preview", v1),
        ("?api-version=2024-10-21", dated),
        ("/openai?api-version=2024-10-21", dated),
        ("/openai/deployments/d?api-version=2024-10-21", dated),
        ("/openai/deployments/d/chat/completions?api-version=2024-10-21", dated),
    ] {
        let address: Address = format!("https://r.openai.azure.com{path}").parse().unwrap();
        let [chat, responses] =
            [Api::Chat, Api::Responses].map(|api| address.path_of(api, Some("d")));
        assert_eq!([chat, responses, address.api_path("models")], want, "{path}");
    }
}
