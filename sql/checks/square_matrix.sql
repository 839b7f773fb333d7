-- severity: error
-- Both operator axes hold the same operators.
SELECT coalesce(internal1, internal2) AS internal,
       CASE WHEN internal1 IS NULL THEN 'internal1' ELSE 'internal2' END AS missing_from
FROM (SELECT DISTINCT internal1 FROM correlators) sources
FULL JOIN (SELECT DISTINCT internal2 FROM correlators) sinks ON internal1 = internal2
WHERE internal1 IS NULL OR internal2 IS NULL
