// Package supervisor is the entry point of the cordon library. It takes each command
// down the one path that the cordon command and its MCP server use too:
//
//	authenticate, vet, decide, get approval, write the start record, run in a sandbox, write the finish record
//
// Call [Init] first in main. Then make a [Supervisor] with [New], get a [Caller] from
// [Supervisor.As], and call [Caller.Run] as often as you like.
//
// A Supervisor is the operator's: through its [Registry] it can answer approvals and
// make tokens. A Caller can do only what its [Principal] may, so hand that to the code
// which serves an agent or a network client.
//
// # Stability
//
// Everything exported here keeps working in later releases, as do the JSON field names
// and the values of [Status], [ErrorKind] and the codes. Structs may gain fields, so
// name the fields in a literal. The wording of messages and hints may change: branch on
// [Error.Kind] instead. What is marked deprecated still works, and will not be extended.
//
// This package only converts between its own types and those of the packages under
// internal/. To read how a request is served, start at internal/pipeline.
package supervisor
