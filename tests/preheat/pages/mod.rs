//! The dashboard, by the requests that a browser would send.

mod access;
mod images;
mod preheats;

use crate::site::*;

/// Markup that must never reach a page as it is.
const MARKUP: &str = "<b id=\"x\">'bold'</b>";

async fn send(client: &Client, path: &str, form: &[(&str, &str)]) -> Answer {
    Answer::read(client.request(Method::POST, path).form(form).send().await.unwrap()).await
}

/// As from one of the dashboard's own pages.
async fn submit(client: &Client, path: &str, form: &[(&str, &str)]) -> Answer {
    send(&client.with_header("sec-fetch-site", "same-origin"), path, form).await
}

/// The same client, with the cookie that `answer` sets.
fn with_cookie(client: &Client, answer: &Answer) -> Client {
    answer
        .header("set-cookie")
        .map_or_else(|| client.clone(), |it| client.with_header("cookie", it.split(';').next().unwrap()))
}

async fn page(client: &Client, path: &str) -> String {
    let answer = client.get(path).await;
    assert_eq!(answer.status, 200, "{path}: {answer:?}");
    assert!(!answer.text().contains("<b id"), "{path} has outside markup");
    answer.text()
}

/// Submits a form that must be taken, and returns the page that it leads to.
async fn act(client: &Client, path: &str, form: &[(&str, &str)]) -> String {
    let answer = submit(client, path, form).await;
    assert_eq!(answer.status, 303, "{path}: {}", answer.text());
    page(&with_cookie(client, &answer), answer.header("location").unwrap()).await
}

/// What follows each `start`, up to `end`.
fn each<'a>(page: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    page.split(start).skip(1).map(|rest| rest.split(end).next().unwrap()).collect()
}
