package agent

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"

	"github.com/cordon/cordon/policy"
)

// minKey is the length of the shortest key that gets a placeholder. A local server takes a word such as "none" for a
// key, and replacing that word in the model's answers would garble them.
const minKey = 12

// allowModel gives the agent the hosts of its model, and placeholders for the keys in cordon's environment.
func (s *Setup) allowModel(opts Options) error {
	own, providers := s.Policy, s.preset.Providers
	if opts.ModelKeys != nil && opts.ModelHosts == nil {
		return fmt.Errorf("--model-key %s needs a --model-host, to which the key may be sent", opts.ModelKeys[0])
	}
	for _, name := range opts.ModelKeys {
		if os.Getenv(name) == "" {
			return fmt.Errorf("--model-key: the variable %.40q is empty or not exported", name)
		}
		providers = append(slices.Clip(providers), Provider{Keys: []string{name}})
	}
	isSet := func(name string) bool { return os.Getenv(name) != "" }
	hasKey := slices.ContainsFunc(providers, func(p Provider) bool { return slices.ContainsFunc(p.Keys, isSet) })

	own.Hosts = slices.Clone(opts.ModelHosts)
	for _, provider := range providers {
		own.Withheld = append(own.Withheld, provider.Keys...)
		// With no key at all, a preset's agent logs in by itself, at any of its providers.
		mayLogIn := !hasKey && s.preset.Program != ""
		if !mayLogIn && !isSet(provider.BaseURL) && !slices.ContainsFunc(provider.Keys, isSet) {
			continue
		}
		if err := s.allowProvider(provider, opts.ModelHosts); err != nil {
			return err
		}
	}
	if !hasKey {
		own.Hosts, own.Publish = append(own.Hosts, s.preset.LoginHosts...), s.preset.LoginPorts
	}
	return nil
}

func (s *Setup) allowProvider(provider Provider, named []string) error {
	own, hosts, isPlain := s.Policy, provider.Hosts, false
	if text := os.Getenv(provider.BaseURL); text != "" {
		base, err := url.Parse(text)
		// The error would quote the URL, which may hold a password.
		if err != nil || base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https" {
			return fmt.Errorf("%s is not a URL such as https://models.example.com/v1", provider.BaseURL)
		}
		isPlain = base.Scheme == "http"
		port := cmp.Or(base.Port(), map[bool]string{true: "80", false: "443"}[isPlain])
		hosts, own.Env[provider.BaseURL] = []string{net.JoinHostPort(base.Hostname(), port)}, text
	}
	hosts = slices.Concat(hosts, named)
	own.Hosts = append(own.Hosts, hosts...)

	for _, name := range provider.Keys {
		isKnown := slices.ContainsFunc(own.Keys, func(key policy.Secret) bool { return key.Name == name })
		switch value := os.Getenv(name); {
		case value == "" || isKnown:
		case len(value) < minKey:
			own.Env[name] = value
		default:
			own.Keys = append(own.Keys, policy.Secret{Name: name, Hosts: hosts, PlainHTTP: isPlain})
		}
	}
	return nil
}
