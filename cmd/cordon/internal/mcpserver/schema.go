package mcpserver

import (
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
)

func schemaFor[T any]() *jsonschema.Schema {
	schema, err := jsonschema.For[T](nil)
	if err != nil {
		panic(err) // T is one of our own structs
	}
	dropNull(schema)
	dropActivity(schema)
	return schema
}

// dropActivity takes the programs and the hosts out of a result's schema. They are for the operator, who has the log,
// and a model would pay for them with every call.
func dropActivity(schema *jsonschema.Schema) {
	if schema.Properties["hosts_left_out"] == nil {
		return
	}
	for _, name := range []string{"programs", "execs", "hosts", "hosts_left_out"} {
		delete(schema.Properties, name)
		schema.PropertyOrder = slices.DeleteFunc(schema.PropertyOrder, func(other string) bool { return other == name })
	}
}

// dropNull gives a property one type, since Gemini refuses a list of them. Ours
// are left out when they have no value, except a required one that is a pointer.
func dropNull(schema *jsonschema.Schema) {
	for name, property := range schema.Properties {
		if len(property.Types) == 2 && (property.Items != nil || !slices.Contains(schema.Required, name)) {
			property.Type, property.Types = property.Types[1], nil
		}
		dropNull(property)
	}
	if schema.Items != nil {
		dropNull(schema.Items)
	}
}

// inputSchema returns the schema of a tool's arguments, in the form that every model's API takes.
func inputSchema[In any]() *jsonschema.Schema {
	schema := schemaFor[In]()
	// OpenAI's API refuses a whole request if one tool has no "properties".
	if schema.Properties == nil {
		schema.Properties = map[string]*jsonschema.Schema{}
	}
	return schema
}

// An outline is a JSON Schema that names an object's fields, and says no more of them.
//
// By default it is a tool's output schema. The whole schemas would be more than half of the tool list, which some
// clients give to the model with every request, and the result itself shows the types.
type outline struct {
	Type string `json:"type"`
	// A jsonschema.Schema that allows anything is written as true, where the TypeScript SDK needs an object.
	Properties map[string]struct{} `json:"properties"`
	HasOthers  bool                `json:"additionalProperties"`
}

func outlineFor[Out any]() outline {
	fields := map[string]struct{}{}
	for name := range schemaFor[Out]().Properties {
		fields[name] = struct{}{}
	}
	return outline{Type: "object", Properties: fields}
}
