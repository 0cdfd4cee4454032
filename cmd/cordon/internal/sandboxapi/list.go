package sandboxapi

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// defaultPage is the most that /v2 returns unless the request has a limit. The older route returns all.
const defaultPage = 100

// A listQuery selects a page of a token's sandboxes.
type listQuery struct {
	metadata     url.Values
	template     string
	wantsRunning bool
	startedAfter time.Time
	isAscending  bool
	limit        int
	// after is the position of the previous page's last sandbox, which need not be running any more.
	after string
}

func parseListQuery(values url.Values, limit int) (q listQuery, err error) {
	states := strings.Split(strings.Join(values["state"], ","), ",")
	q = listQuery{
		template: values.Get("template"), isAscending: values.Get("order") == "asc", after: values.Get("nextToken"),
		wantsRunning: values.Get("state") == "" || slices.Contains(states, "running"), limit: limit,
	}
	if text := values.Get("limit"); text != "" {
		q.limit, err = strconv.Atoi(text)
		if err != nil || q.limit < 1 {
			return q, newError(http.StatusBadRequest, "the limit %.40q is not a number from 1 up", text)
		}
	}
	if text := values.Get("startedAfter"); text != "" {
		q.startedAfter, err = time.Parse(time.RFC3339, text)
		if err != nil {
			return q, newError(http.StatusBadRequest, "startedAfter %.40q is not a time as in RFC 3339", text)
		}
	}
	q.metadata, err = url.ParseQuery(values.Get("metadata"))
	if err != nil {
		return q, newError(http.StatusBadRequest, "metadata is not of the form KEY=VALUE&KEY=VALUE: %v", err)
	}
	return q, nil
}

// unescaped undoes the SDKs' escaping of each key and value, which comes on top of that of the pairs.
func unescaped(text string) string {
	// Text that this fails for was not escaped twice, and stands for itself.
	plain, _ := url.PathUnescape(text)
	return cmp.Or(plain, text)
}

func (q listQuery) matches(sb *sandbox) bool {
	for key := range q.metadata {
		value, isSet := sb.request.Metadata[unescaped(key)]
		if !isSet || value != unescaped(q.metadata.Get(key)) {
			return false
		}
	}
	isOnLaterPage := q.after == "" || q.compare(sb.position(), q.after) > 0
	return isOnLaterPage && q.wantsRunning && !sb.started.Before(q.startedAfter) &&
		(q.template == "" || q.template == sb.request.Template)
}

// position sorts as text in the order of creation.
func (sb *sandbox) position() string { return fmt.Sprintf("%020d-%s", sb.started.UnixNano(), sb.id) }

func (q listQuery) compare(a, b string) int {
	if q.isAscending {
		return strings.Compare(a, b)
	}
	return strings.Compare(b, a)
}

func (s *Server) list(w http.ResponseWriter, r *http.Request, o owner) error {
	limit := math.MaxInt
	if strings.HasPrefix(r.URL.Path, "/v2/") {
		limit = defaultPage
	}
	q, err := parseListQuery(r.URL.Query(), limit)
	if err != nil {
		return err
	}
	found := slices.DeleteFunc(s.sandboxes.ownedBy(o), func(sb *sandbox) bool { return !q.matches(sb) })
	slices.SortFunc(found, func(a, b *sandbox) int { return q.compare(a.position(), b.position()) })
	if len(found) > q.limit {
		found = found[:q.limit]
		w.Header().Set("X-Next-Token", found[q.limit-1].position())
	}
	page := make([]description, len(found))
	for i, sb := range found {
		page[i] = sb.describe()
	}
	writeJSON(w, http.StatusOK, page)
	return nil
}
