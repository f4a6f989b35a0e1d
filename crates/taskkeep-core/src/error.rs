//! The errors that a client can get, whatever the binding.

/// A refusal that is safe to show to the client.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// Decides the code on each binding.
    pub kind: ErrorKind,
    /// The cause and, where there is one, the fix.
    pub message: String,
    /// The request field at fault, as a path like `message.parts[0]`.
    pub field: Option<String>,
}

/// The A2A errors of specification section 5.4, and the general ones of section 3.3.2.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The task does not exist, or is another owner's.
    TaskNotFound,
    /// The task has ended, and not by a cancel.
    TaskNotCancelable,
    /// The agent sends no webhooks.
    PushNotificationNotSupported,
    /// The task's state, or the agent, does not allow this.
    UnsupportedOperation,
    /// A part's media type is not among the agent's input modes.
    ContentTypeNotSupported,
    /// The agent broke a rule or a limit.
    InvalidAgentResponse,
    /// The agent has no extended card.
    ExtendedAgentCardNotConfigured,
    /// The request lacks an extension that the agent requires.
    ExtensionSupportRequired,
    /// The request asks for an unknown protocol version.
    VersionNotSupported,
    /// A field is missing or wrong.
    InvalidParams,
    /// The caller is past a limit, and may retry later.
    ResourceExhausted,
    /// A passing fault. The same request may be sent again.
    Unavailable,
    /// A fault that a retry will not cure.
    Internal,
}

impl ErrorKind {
    /// The JSON-RPC error code.
    pub fn code(self) -> i32 {
        match self {
            Self::TaskNotFound => -32001,
            Self::TaskNotCancelable => -32002,
            Self::PushNotificationNotSupported => -32003,
            Self::UnsupportedOperation => -32004,
            Self::ContentTypeNotSupported => -32005,
            Self::InvalidAgentResponse => -32006,
            Self::ExtendedAgentCardNotConfigured => -32007,
            Self::ExtensionSupportRequired => -32008,
            Self::VersionNotSupported => -32009,
            Self::InvalidParams => -32602,
            Self::ResourceExhausted | Self::Unavailable | Self::Internal => -32603,
        }
    }

    /// The `reason` of the error's `google.rpc.ErrorInfo`.
    pub fn reason(self) -> &'static str {
        match self {
            Self::TaskNotFound => "TASK_NOT_FOUND",
            Self::TaskNotCancelable => "TASK_NOT_CANCELABLE",
            Self::PushNotificationNotSupported => "PUSH_NOTIFICATION_NOT_SUPPORTED",
            Self::UnsupportedOperation => "UNSUPPORTED_OPERATION",
            Self::ContentTypeNotSupported => "CONTENT_TYPE_NOT_SUPPORTED",
            Self::InvalidAgentResponse => "INVALID_AGENT_RESPONSE",
            Self::ExtendedAgentCardNotConfigured => "EXTENDED_AGENT_CARD_NOT_CONFIGURED",
            Self::ExtensionSupportRequired => "EXTENSION_SUPPORT_REQUIRED",
            Self::VersionNotSupported => "VERSION_NOT_SUPPORTED",
            Self::InvalidParams => "INVALID_PARAMS",
            Self::ResourceExhausted => "RESOURCE_EXHAUSTED",
            Self::Unavailable => "UNAVAILABLE",
            Self::Internal => "INTERNAL",
        }
    }
}

impl Error {
    /// An error that is no one field's fault.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), field: None }
    }

    /// A missing or wrong field.
    pub fn invalid(field: impl Into<String>, problem: impl std::fmt::Display) -> Self {
        let field = field.into();
        Self {
            kind: ErrorKind::InvalidParams,
            message: format!("{field}: {problem}"),
            field: Some(field),
        }
    }

    /// The one reply for a task that does not exist and for another owner's.
    pub fn task_not_found() -> Self {
        Self::new(ErrorKind::TaskNotFound, "Task not found")
    }
}
