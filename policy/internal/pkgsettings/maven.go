package pkgsettings

import (
	"encoding/xml"
	"io"
	"net/url"
	"slices"
	"strings"
)

// mavenrc is sourced by the mvn script, and so can change its arguments. MAVEN_ARGS would need Maven 3.9.
const mavenrc = `case " $* " in
*" -gs"* | *" --global-settings"*) ;;
*) set -- --global-settings /etc/maven-settings.xml "$@" ;;
esac
`

// mavenSettings is the allowlist for settings.xml: what has no field here is dropped. That includes servers, proxies
// and the properties of profiles, where people keep passphrases.
type mavenSettings struct {
	XMLName        xml.Name       `xml:"settings"`
	Offline        string         `xml:"offline,omitempty"`
	PluginGroups   []string       `xml:"pluginGroups>pluginGroup"`
	Mirrors        []mavenMirror  `xml:"mirrors>mirror"`
	Profiles       []mavenProfile `xml:"profiles>profile"`
	ActiveProfiles []string       `xml:"activeProfiles>activeProfile"`
}

type mavenMirror struct {
	ID              string `xml:"id,omitempty"`
	URL             string `xml:"url"`
	MirrorOf        string `xml:"mirrorOf"`
	Layout          string `xml:"layout,omitempty"`
	MirrorOfLayouts string `xml:"mirrorOfLayouts,omitempty"`
	Blocked         string `xml:"blocked,omitempty"`
}

type mavenProfile struct {
	ID                 string            `xml:"id,omitempty"`
	Activation         *mavenActivation  `xml:"activation"`
	Repositories       []mavenRepository `xml:"repositories>repository"`
	PluginRepositories []mavenRepository `xml:"pluginRepositories>pluginRepository"`
}

type mavenActivation struct {
	ActiveByDefault string `xml:"activeByDefault,omitempty"`
	JDK             string `xml:"jdk,omitempty"`
	OS              *struct {
		Name    string `xml:"name,omitempty"`
		Family  string `xml:"family,omitempty"`
		Arch    string `xml:"arch,omitempty"`
		Version string `xml:"version,omitempty"`
	} `xml:"os"`
	Property *struct {
		Name  string `xml:"name,omitempty"`
		Value string `xml:"value,omitempty"`
	} `xml:"property"`
	File *struct {
		Exists  string `xml:"exists,omitempty"`
		Missing string `xml:"missing,omitempty"`
	} `xml:"file"`
}

type mavenRepository struct {
	ID        string       `xml:"id,omitempty"`
	URL       string       `xml:"url"`
	Layout    string       `xml:"layout,omitempty"`
	Releases  *mavenPolicy `xml:"releases"`
	Snapshots *mavenPolicy `xml:"snapshots"`
}

type mavenPolicy struct {
	Enabled        string `xml:"enabled,omitempty"`
	UpdatePolicy   string `xml:"updatePolicy,omitempty"`
	ChecksumPolicy string `xml:"checksumPolicy,omitempty"`
}

// maven makes the host's global and user settings the global ones inside, below those of the home.
func (c *collector) maven() {
	settings, _ := c.readMaven(c.Home + "/.m2/settings.xml")
	global, found := c.readMaven(c.inPrefix("mvn", "conf/settings.xml"))
	if !found {
		// A project's wrapper brings its own Maven, whose global settings refuse plain HTTP. That must go on holding.
		global.Mirrors = []mavenMirror{
			{ID: "maven-default-http-blocker", URL: "http://0.0.0.0/", MirrorOf: "external:http:*", Blocked: "true"},
		}
	}
	settings.addRecessive(global)

	for i, mirror := range settings.Mirrors {
		if strings.TrimSpace(mirror.Blocked) == "true" {
			settings.Mirrors[i].URL = c.clean(urls, mirror.URL)
		} else {
			c.cleanMavenURL(&settings.Mirrors[i].URL)
		}
	}
	for _, profile := range settings.Profiles {
		for _, repositories := range [][]mavenRepository{profile.Repositories, profile.PluginRepositories} {
			for i := range repositories {
				c.cleanMavenURL(&repositories[i].URL)
			}
		}
	}
	if len(c.out.MavenHosts) == 0 && len(settings.PluginGroups) == 0 && settings.Offline == "" {
		return
	}
	settings.XMLName = xml.Name{}
	text, _ := xml.MarshalIndent(settings, "", "  ") // This fails only for a type that XML cannot hold.
	c.out.Etc["maven-settings.xml"], c.out.Etc["mavenrc"] = string(text)+"\n", mavenrc
}

func (c *collector) readMaven(path string) (settings mavenSettings, found bool) {
	text := c.read(path)
	if text == "" {
		return settings, false
	}
	// The values that matter are ASCII, so a file in Latin-1 or the like only has to get past the decoder.
	decoder := xml.NewDecoder(strings.NewReader(strings.ToValidUTF8(text, "?")))
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	decoder.Entity = xml.HTMLEntity
	if decoder.Decode(&settings) != nil {
		c.warnMalformed(path, "Maven")
		return mavenSettings{}, false
	}
	return settings, true
}

// addRecessive adds the global settings as Maven does: after the user's, and unless those have the same id.
func (s *mavenSettings) addRecessive(global mavenSettings) {
	for _, mirror := range global.Mirrors {
		if !slices.ContainsFunc(s.Mirrors, func(own mavenMirror) bool { return own.ID == mirror.ID }) {
			s.Mirrors = append(s.Mirrors, mirror)
		}
	}
	for _, profile := range global.Profiles {
		if !slices.ContainsFunc(s.Profiles, func(own mavenProfile) bool { return own.ID == profile.ID }) {
			s.Profiles = append(s.Profiles, profile)
		}
	}
	s.PluginGroups = append(s.PluginGroups, global.PluginGroups...)
	s.ActiveProfiles = append(s.ActiveProfiles, global.ActiveProfiles...)
}

// cleanMavenURL takes the login out of a repository's URL, and notes its host.
func (c *collector) cleanMavenURL(address *string) {
	*address = c.clean(urls, c.expand(*address, "env."))
	if parsed, err := url.Parse(*address); err == nil {
		c.out.MavenHosts = append(c.out.MavenHosts, parsed.Hostname())
	}
}
