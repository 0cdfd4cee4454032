package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"time"
)

// errBrokeOff marks a response whose body did not arrive whole.
var errBrokeOff = errors.New("the download broke off")

// A guardedTransport carries every request of a pull, also those for tokens and those that follow a redirect. It
// refuses plain HTTP, ends a request that stalls, and bounds every response but a blob, whose reader knows its size.
type guardedTransport struct {
	inner *http.Transport
	opts  Options
	// isLocal says that the registry is on loopback. No other may send cordon to a plain server of this machine.
	isLocal bool
}

// newTransport returns the transport for a pull from the registry at HOST[:PORT].
func newTransport(registry string, opts Options) *guardedTransport {
	inner := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	return &guardedTransport{inner, opts, isLoopback(&url.URL{Host: registry})}
}

func (t *guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// The library falls back to plain HTTP for every private address, and would send the login there.
	if request.URL.Scheme != "https" && !t.allowsPlain(request.URL) {
		return nil, fmt.Errorf("%q is not in images.plain_http, so it is reached only over TLS", request.URL.Host)
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	timer := time.AfterFunc(t.opts.StallTimeout, func() {
		cancel(fmt.Errorf("the registry sent nothing for %v (images.stall_timeout)", t.opts.StallTimeout))
	})
	response, err := t.inner.RoundTrip(request.WithContext(ctx))
	timer.Stop()
	if err != nil {
		cancel(err)
		return nil, context.Cause(ctx)
	}
	body := &guardedBody{ReadCloser: response.Body, ctx: ctx, cancel: cancel, timer: timer, opts: &t.opts}
	body.isBlob = response.StatusCode == http.StatusOK && asksForBlob(request)
	response.Body = body
	return response, nil
}

func (t *guardedTransport) allowsPlain(target *url.URL) bool {
	return t.isLocal && isLoopback(target) || slices.Contains(t.opts.PlainHTTP, target.Host)
}

func isLoopback(target *url.URL) bool {
	address, err := netip.ParseAddr(target.Hostname())
	return target.Hostname() == "localhost" || err == nil && address.IsLoopback()
}

// asksForBlob looks at the request that began a chain of redirects.
func asksForBlob(request *http.Request) bool {
	for request.Response != nil {
		request = request.Response.Request
	}
	return path.Base(path.Dir(request.URL.Path)) == "blobs"
}

type guardedBody struct {
	io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	// timer runs only during a read, so that a slow disk is not taken for a stall.
	timer  *time.Timer
	opts   *Options
	isBlob bool
	size   int64
}

func (b *guardedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.opts.StallTimeout)
	n, err := b.ReadCloser.Read(p)
	b.timer.Stop()
	b.size += int64(n)
	switch {
	case !b.isBlob && b.size > b.opts.MaxManifest:
		return 0, documentTooLarge(b.opts.MaxManifest)
	case err == nil || err == io.EOF:
		return n, err
	case b.ctx.Err() != nil:
		return n, context.Cause(b.ctx)
	}
	return n, fmt.Errorf("%w: %w", errBrokeOff, err)
}

func (b *guardedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
