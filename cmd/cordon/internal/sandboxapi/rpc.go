package sandboxapi

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"connectrpc.com/connect"
)

// maxMessage bounds a request to a procedure. The largest is input for a process, which is held until that has room.
const maxMessage = 8 << 20

// procedures returns the handler of each Connect procedure, by path.
func procedures() map[string]http.Handler {
	handlers := map[string]http.Handler{}
	const processes, files = "/process.Process/", "/filesystem.Filesystem/"
	addStream(handlers, processes+"Start", (*sandbox).startProcess)
	addStream(handlers, processes+"Connect", (*sandbox).connectProcess)
	addUnary(handlers, processes+"List", (*sandbox).listProcesses)
	addUnary(handlers, processes+"SendInput", (*sandbox).sendInput)
	addUnary(handlers, processes+"CloseStdin", (*sandbox).closeInput)
	addUnary(handlers, processes+"SendSignal", (*sandbox).sendSignal)
	addUnary(handlers, processes+"Update", (*sandbox).resize)
	addUnary(handlers, files+"Stat", (*sandbox).stat)
	addUnary(handlers, files+"ListDir", (*sandbox).listDir)
	addUnary(handlers, files+"MakeDir", (*sandbox).makeDir)
	addUnary(handlers, files+"Move", (*sandbox).move)
	addUnary(handlers, files+"Remove", (*sandbox).remove)
	return handlers
}

// A jsonCodec lets connect carry plain structs, whose tags give them the JSON form of E2B's protobuf messages.
type jsonCodec struct{ name string }

func (c jsonCodec) Name() string { return c.name }

func (jsonCodec) Marshal(message any) ([]byte, error) { return json.Marshal(message) }

func (jsonCodec) Unmarshal(data []byte, message any) error { return json.Unmarshal(data, message) }

func handlerOptions() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(jsonCodec{"json"}), connect.WithCodec(jsonCodec{"json; charset=utf-8"}),
		connect.WithReadMaxBytes(maxMessage),
		// This takes gzip away, whose compressor needs a megabyte for each reply.
		connect.WithCompression("gzip", nil, nil),
	)
}

type sandboxKey struct{}

func sandboxOf(ctx context.Context) *sandbox {
	sb, _ := ctx.Value(sandboxKey{}).(*sandbox) // serveProcedure has set it.
	return sb
}

func serveProcedure(handler http.Handler) func(http.ResponseWriter, *http.Request, *sandbox) error {
	return func(w http.ResponseWriter, r *http.Request, sb *sandbox) error {
		if kind := r.Header.Get("Content-Type"); strings.Contains(kind, "proto") || strings.Contains(kind, "grpc") {
			return notServed("gRPC or binary protobuf; use Connect with JSON")
		}
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), sandboxKey{}, sb)))
		return nil
	}
}

// An empty is a message with no fields.
type empty struct{}

func addUnary[In, Out any](
	handlers map[string]http.Handler, path string, serve func(*sandbox, context.Context, *In) (Out, error),
) {
	handlers[path] = connect.NewUnaryHandlerSimple(path, func(ctx context.Context, in *In) (*Out, error) {
		out, err := serve(sandboxOf(ctx), ctx, in)
		if err != nil {
			return nil, asConnectError(err)
		}
		return &out, nil
	}, handlerOptions())
}

func addStream[In any](
	handlers map[string]http.Handler, path string, serve func(*sandbox, context.Context, *In, sendFunc) error,
) {
	handlers[path] = connect.NewServerStreamHandlerSimple(path,
		func(ctx context.Context, in *In, stream *connect.ServerStream[eventMessage]) error {
			send := func(e event) error { return stream.Send(&eventMessage{e}) }
			return asConnectError(serve(sandboxOf(ctx), ctx, in, send))
		}, handlerOptions())
}
