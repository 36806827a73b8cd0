//! The style sheet, the script and the icon, which need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;

const ASSETS: [(&str, &str, &str); 4] = [
    ("/style.css", "text/css", include_str!("assets/style.css")),
    ("/refresh.js", "text/javascript", include_str!("assets/refresh.js")),
    ("/patch.js", "text/javascript", include_str!("assets/patch.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub fn router() -> Router {
    ASSETS.into_iter().fold(Router::new(), |router, (path, media_type, text)| {
        router.route(path, get(move || std::future::ready(([(header::CONTENT_TYPE, media_type)], text))))
    })
}
