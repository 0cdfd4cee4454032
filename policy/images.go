package policy

// Images bounds what is pulled into the image store. A key that is zero has its default.
type Images struct {
	// MaxSize and MaxFiles bound the sums over one image's layers.
	MaxSize   Size  `json:"max_size,omitzero"`
	MaxFiles  int64 `json:"max_files,omitzero"`
	MaxLayers int64 `json:"max_layers,omitzero"`
	// MaxManifestSize bounds each index, manifest and configuration.
	MaxManifestSize Size `json:"max_manifest_size,omitzero"`
	// StallTimeout is the longest that a registry or a credential helper may stay silent.
	StallTimeout Duration `json:"stall_timeout,omitzero"`
	PullTimeout  Duration `json:"pull_timeout,omitzero"`
	// PlainHTTP lists the registries, other than loopback, that may be reached without TLS, each as HOST[:PORT].
	PlainHTTP []string `json:"plain_http,omitzero"`
}
