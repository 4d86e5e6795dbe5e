WITH wanted (asked_as, namespace, name) AS (VALUES WANTED)
SELECT wanted.asked_as, 'main', t.name, CAST(t.type = 'view' AS TEXT), '', c.name, c.type, '',
    CAST(c.pk > 0 AS TEXT),
    CAST((c.pk = 1 AND (SELECT max(pk) FROM pragma_table_info(t.name)) = 1) OR EXISTS (
        SELECT 1 FROM pragma_index_list(t.name) AS i
        WHERE i.`unique` AND NOT i.partial
            AND (SELECT count(*) = 1 AND min(name) = c.name FROM pragma_index_info(i.name))
    ) AS TEXT) || coalesce((
        SELECT group_concat(char(31) || i.name, '') FROM pragma_index_list(t.name) AS i
        WHERE c.name IN (SELECT name FROM pragma_index_info(i.name))
            -- Only a table without a rowid is itself an index.
            AND NOT EXISTS (SELECT 1 FROM pragma_index_info(t.name))
    ), ''),
    ''
FROM wanted
JOIN main.sqlite_master AS t ON t.name = wanted.name COLLATE NOCASE AND t.type IN ('table', 'view')
JOIN pragma_table_xinfo(t.name) AS c
WHERE wanted.namespace IN ('', 'main')
ORDER BY wanted.asked_as, c.cid
