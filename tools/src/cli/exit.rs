//! How a command's result becomes one message and an exit status.

use std::process::ExitCode;

use super::{Stop, note};

pub(super) fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let status = match stop_in(&error) {
        Some(Stop::ClosedPipe) => return ExitCode::SUCCESS,
        Some(Stop::Quietly) => return ExitCode::FAILURE,
        Some(Stop::Usage(_)) => ExitCode::from(2),
        Some(Stop::Refused(_)) => ExitCode::from(3),
        None => ExitCode::FAILURE,
    };
    note(format_args!("error: {}", message(&error)));
    status
}

fn stop_in(error: &anyhow::Error) -> Option<&Stop> {
    error.chain().find_map(|cause| match cause.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref()?.downcast_ref(),
        None => cause.downcast_ref(),
    })
}

/// The error and its causes. Libraries differ on whether a message repeats its cause, so repeats are left out.
fn message(error: &anyhow::Error) -> String {
    error.chain().skip(1).map(ToString::to_string).fold(error.to_string(), |message, cause| {
        if message.contains(&cause) { message } else { format!("{message}: {cause}") }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_said_once() {
        let error = anyhow::anyhow!("disk full").context("cannot write a: disk full").context("cannot save");
        assert_eq!(message(&error), "cannot save: cannot write a: disk full");
    }

    #[test]
    fn a_closed_pipe_is_found_under_context() {
        let error = anyhow::Error::from(std::io::Error::other(Stop::ClosedPipe)).context("cannot show /a");
        assert!(matches!(stop_in(&error), Some(Stop::ClosedPipe)));
    }
}
