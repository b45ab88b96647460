//! Turns one request into its response.

use anyhow::Result;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use potluck_client::ClientError;
use potluck_control::views::TaskRow;
use potluck_proto::JobId;
use serde::Serialize;

use crate::access::{Access, parameter};
use crate::facts::Facts;
use crate::{metrics, page};

type Answer = Response<String>;

const TEXT: &str = "text/plain; charset=utf-8";
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
                              connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

fn content(kind: &'static str, body: impl Into<String>) -> Answer {
    let mut answer = Response::new(body.into());
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
        (header::ALLOW, "GET, HEAD"),
    ];
    answer.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    answer
}

fn refusal(status: StatusCode, cause: impl std::fmt::Display) -> Answer {
    let mut answer = content(TEXT, format!("{cause}\n"));
    *answer.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        answer.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    answer
}

fn json(value: impl Serialize) -> Result<Answer> {
    Ok(content("application/json", serde_json::to_string(&value)? + "\n"))
}

pub fn answer(access: &Access, facts: &Facts, request: &Parts) -> Answer {
    // A page that has pointed its own name here does not have the token.
    if !access.knows_host(request) && !access.admits(request) {
        let cause = "this node does not go by that host name; use its IP address or the name in [http] listen, or send the token";
        return refusal(StatusCode::FORBIDDEN, cause);
    }
    if ![Method::GET, Method::HEAD].contains(&request.method) {
        return refusal(StatusCode::METHOD_NOT_ALLOWED, "the dashboard is read-only");
    }
    route(access, facts, request).unwrap_or_else(|error| match error.downcast_ref() {
        Some(ClientError::Refused(cause)) if request.uri.path().starts_with("/api/jobs/") => {
            refusal(StatusCode::NOT_FOUND, cause)
        }
        _ => refusal(StatusCode::SERVICE_UNAVAILABLE, format_args!("{error:#}")),
    })
}

fn route(access: &Access, facts: &Facts, request: &Parts) -> Result<Answer> {
    let steps: Vec<&str> = request.uri.path().split('/').skip(1).collect();
    match steps[..] {
        ["healthz"] => facts.source.health().map(|()| content(TEXT, "ok\n")),
        ["metrics"] => Ok(content(metrics::CONTENT_TYPE, metrics::render(facts)?)),
        ["style.css"] => Ok(content("text/css; charset=utf-8", include_str!("page/style.css"))),
        ["refresh.js"] => Ok(content("text/javascript; charset=utf-8", include_str!("page/refresh.js"))),
        ["icon.svg"] => Ok(content("image/svg+xml", include_str!("page/icon.svg"))),
        _ if !access.admits(request) => Ok(refusal(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; open the address that `potluck status` prints",
        )),
        [""] => {
            let job = parameter(request, "job").and_then(|job| job.parse().ok());
            Ok(content("text/html; charset=utf-8", page::render(facts, access.token(), job)?))
        }
        ["api", "status"] => json(facts.node()?.status()?),
        ["api", "peers"] => json(facts.node()?.peers()?),
        ["api", "nodes"] => json(facts.nodes()),
        ["api", "work"] => json(facts.source.work()?),
        ["api", "load"] => json(facts.source.load()?),
        ["api", "ledger"] => json(facts.node()?.ledger()?),
        ["api", "ledger", "history"] => json(facts.node()?.ledger_history()?),
        ["api", "reservations"] => json(facts.node()?.reservations()?),
        ["api", "jobs"] => json(facts.node()?.jobs()?),
        ["api", "jobs", job, ref part @ ..] => match job.parse() {
            Ok(job) => job_route(facts, request, job, part),
            Err(cause) => Ok(refusal(StatusCode::BAD_REQUEST, cause)),
        },
        _ => Ok(unknown()),
    }
}

fn job_route(facts: &Facts, request: &Parts, job: JobId, part: &[&str]) -> Result<Answer> {
    let mut node = facts.node()?;
    match part {
        [] => json(node.job(job)?),
        ["timeline"] => json(Vec::from_iter(facts.timeline(node.job(job)?.id)?.iter().map(TaskRow::of))),
        ["tasks"] => match parameter(request, "from").map_or(Ok(1), |from| from.parse()) {
            Ok(from) => json(Vec::from_iter(node.tasks(job, from)?.iter().map(TaskRow::of))),
            Err(_) => Ok(refusal(StatusCode::BAD_REQUEST, "`from` must be the number of a task")),
        },
        _ => Ok(unknown()),
    }
}

fn unknown() -> Answer {
    refusal(StatusCode::NOT_FOUND, "there is no such route")
}
