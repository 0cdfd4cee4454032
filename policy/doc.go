// Package policy loads cordon's configuration and decides what may run.
//
// [LoadConfig] reads and merges the layers of the configuration. [Load] also resolves its paths against the host,
// and returns a [Policy]. If a lookup fails, for instance with EMFILE or EIO, Load fails with the cause. It goes on,
// with an entry in Policy.Warnings, only where the result cannot give commands more access.
//
// To decide on a command, find its directory with [Policy.Locate], which may look at the host, and pass a [Request]
// to [Policy.Decide]. Decide does no I/O of its own. It does call Request.Locate, if that is set and
// commands.unlisted is deny, and the function that the supervisor passes there looks at the host.
//
// # Compatibility
//
// These are stable: Load, LoadConfig and [Options]; [Config], its sections and their keys; Policy, with Locate,
// Decide, For and Hash; Request and [Decision]; and every other name that is not marked as deprecated. Structs may
// gain fields, so write their literals with field names. The wording of errors, reasons and hints may change.
//
// The names that are marked as deprecated are exported only because cordon's other packages need them.
package policy
